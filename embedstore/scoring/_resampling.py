"""Intervals from a bootstrap over images, and paired tests from swapping two systems' captions at random.

All systems and metrics get the same resamples, so every difference is paired. A resample is a weight for each image,
and one matrix product sums the terms of every metric under it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ._metrics import Metric

_WEIGHTS_AT_ONCE = 1_000_000


class Resampled(NamedTuple):
    """A metric on each resample."""

    metric: Metric
    draws: np.ndarray  # (n_resamples,): its value on as many images as there are, drawn with replacement
    swapped: np.ndarray  # (n_terms, n_resamples): its terms, summed over the images that a fair coin chose


def resample(metrics: Mapping[tuple[str, str], Metric], resamples: int, seed: int) -> dict[tuple[str, str], Resampled]:
    """Resample metrics of the same images. Memory does not grow with the images times the resamples."""
    terms, rng = np.vstack([metric.terms for metric in metrics.values()]), np.random.default_rng(seed)
    n_images = terms.shape[1]
    step, drawn, swapped = max(1, _WEIGHTS_AT_ONCE // n_images), [], []
    for start in range(0, resamples, step):
        shape = (min(step, resamples - start), n_images)
        counts = np.array([np.bincount(sample, minlength=n_images) for sample in rng.integers(n_images, size=shape)])
        drawn.append(terms @ counts.T)
        swapped.append(terms @ rng.integers(2, size=shape).T)
    ends = np.cumsum([len(metric.terms) for metric in metrics.values()])[:-1]
    sums = zip(metrics.items(), np.split(np.hstack(drawn), ends), np.split(np.hstack(swapped), ends), strict=True)
    return {name: Resampled(metric, metric.formula(draws), swaps) for (name, metric), draws, swaps in sums}


def interval(draws: np.ndarray) -> list[float] | None:
    """Return the bounds of the middle 95% of the draws that are defined, or None if none is."""
    draws = draws[~np.isnan(draws)]
    return np.quantile(draws, [0.025, 0.975]).tolist() if len(draws) else None


def p_value(a: Resampled, b: Resampled) -> float:
    """Return the two-sided p-value of a paired randomisation test.

    If neither system is better, it does not matter which of an image's two captions is whose. The p-value is the
    share of random swaps that give a gap at least as wide as the real one, which counts as one of them.
    """
    moved, formula = b.swapped - a.swapped, a.metric.formula
    gaps = abs(formula(a.metric.totals + moved) - formula(b.metric.totals - moved))
    narrower = gaps < abs(a.metric.value() - b.metric.value()) - 1e-12  # rounding must not break a tie
    return (1 + int((~narrower).sum())) / (1 + len(gaps))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values adjusted by Holm's method, which bounds the chance of any false finding among them."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1))
    return adjusted.clip(max=1).tolist()
