"""What every solver returns."""

from dataclasses import dataclass

import numpy as np

from .moments import Moments


@dataclass(frozen=True)
class Solution:
    """``components (k, n_columns)``, and the sum of the squared scores along each, all float64."""

    solver: str
    moments: Moments
    components: np.ndarray
    squares: np.ndarray


def variance_ratio(squares: np.ndarray, moments: Moments, n_rows: int, standardize: bool) -> np.ndarray:
    total = np.count_nonzero(moments.variance) if standardize else moments.variance.sum()
    return squares / (n_rows * total or 1)
