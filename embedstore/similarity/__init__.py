"""Rows that are alike, by the cosine of their vectors: ``search`` and ``duplicates``."""
