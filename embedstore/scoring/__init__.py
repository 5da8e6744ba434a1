"""Scoring generated captions as the COCO evaluation does, and comparing the systems that wrote them."""
