"""Array tools that the store, PCA and the judges share. They import NumPy, and nothing slower."""
