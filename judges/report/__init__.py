"""An evaluation as one HTML file that works offline."""
