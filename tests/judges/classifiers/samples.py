"""A split of the sample rows, and plain NumPy versions of what the judges do to them."""

import numpy as np
from sklearn.preprocessing import StandardScaler

TRAIN, TEST = slice(0, 220), slice(220, None)


def flat(X):
    return np.asarray(X, np.float64).reshape(len(X), -1)


def scaled(X):
    dense = flat(X)
    dense = dense - dense[TRAIN].mean(axis=0)
    return dense / np.sqrt((dense[TRAIN] ** 2).sum(axis=1).mean())


def standardised(X):
    dense = np.asarray(X, np.float64).reshape(len(X), -1)
    return StandardScaler().fit(dense[TRAIN]).transform(dense) / np.sqrt(dense.shape[1])
