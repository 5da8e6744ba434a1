"""The cells of an evaluation: their fits, figures and intervals. ``judges/_evaluate.py`` names the steps in order."""
