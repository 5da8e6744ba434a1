"""Encoders turn captions and photos into features. Importing this package does not import torch."""
