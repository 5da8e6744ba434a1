"""Whole paths from files to a result."""
