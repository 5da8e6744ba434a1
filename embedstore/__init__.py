"""Embed images and captions once, into a store that checks every read."""

import lazy_loader

# Raise it with each release: the cache, and the records by which `predict` resumes, hold for one version.
__version__ = "0.3.0"

# The public names are in __init__.pyi. Each is imported on first use, so a program waits only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
