"""Plumbing that every folder shares: URLs, whole files, locks, workers, optional libraries and text tables."""
