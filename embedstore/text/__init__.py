"""Captions as text: normalising them, and numbering their words."""
