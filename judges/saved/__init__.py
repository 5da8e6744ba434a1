"""Judges that are trained once, kept in a file, and used on new rows."""
