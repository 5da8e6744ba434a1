"""Training a judge: its rows, its hold-outs, and its PCA, classifier and calibration. ``evaluate`` shares them."""
