"""Classifiers that tell human captions from machine ones, their evaluation, and their use. None needs torch."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so a program waits only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
