"""One reader for each family of formats. ``choosing`` picks among them."""
