"""PCA of features that do not fit in memory: the estimator, its solvers, and reductions kept in a store."""
