"""The judges, one module for each family. ``base`` has what they share, and ``registry`` their names."""
