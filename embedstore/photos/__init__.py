"""Photos: their names, and finding and decoding them, on disk or in archives."""
