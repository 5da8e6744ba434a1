"""The scripts that build the two shipped judges. They are not installed."""
