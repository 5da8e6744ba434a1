"""The store: a table of rows, and features in immutable, checksummed blocks. See docs/format.md."""
