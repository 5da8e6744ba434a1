"""Choosing a judge's ``C`` on groups held out of its training rows."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

T = TypeVar("T")
STEP = 3.0
LEAST_GAIN = 1e-3  # of the loss: less is not worth another fit


def best_fit(fit: Callable[[float], tuple[float, T]], start: float, least: float, most: float) -> tuple[float, T]:
    """Walk down from ``start``, or else up, while the loss that ``fit(C)`` returns first keeps falling."""
    best, (lowest, kept) = start, fit(start)
    for step in (1 / STEP, STEP):
        while least <= best * step <= most:
            loss, result = fit(best * step)
            if loss > lowest - LEAST_GAIN:
                break
            best, lowest, kept = best * step, loss, result
        if best != start:
            break
    return best, kept


def balanced_loss(log_probabilities: np.ndarray, codes: np.ndarray) -> float:
    """Cross-entropy, with every class weighing the same."""
    counts = np.bincount(codes)
    own = log_probabilities[np.arange(len(codes)), codes]
    return -float((own / counts[codes]).sum() / np.count_nonzero(counts))
