"""A reader for each family of file formats. ``choosing`` picks the one for a file."""
