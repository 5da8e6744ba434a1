"""From a classifier's scores to probabilities, learned on rows that the classifier did not train on."""

import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

_LEAST_SLOPE = 1e-6  # so that calibration never reverses or loses the classifier's order
_SHARPENINGS = np.geomspace(1 / 30, 30, 2047)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Platt scaling at even odds: a class's logit is ``slopes @ [z, asinh(z)] + offsets[class]``.

    The second term tames scores with heavy tails, such as naive Bayes's. Of two classes, ``z`` is 0 for the first
    and ``(score - centre) / scale`` for the second. With more, scores count from the row's highest instead.
    Saved files hold the four fields under these names.
    """

    centre: float
    scale: float
    slopes: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, codes: np.ndarray) -> Self:
        """Learn from held-out decision values, ``(n,)`` or ``(n, classes)``. Every class weighs the same."""
        centre = float(np.median(scores)) if np.ndim(scores) == 1 else 0.0
        relative = _relative(scores, centre)
        scale = float(np.median(np.abs(relative[relative != 0]))) if relative.any() else 1.0
        terms = _terms(relative / scale)
        sizes = np.sqrt(np.square(terms).mean(axis=(0, 1)))
        sizes[sizes == 0] = 1
        terms /= sizes
        if np.ndim(scores) == 1:
            slopes, offsets, _ = _least_cross_entropy(terms, codes, np.eye(2))
        else:
            slopes, offsets = _fit_many_classes(terms, codes)
        return cls(centre, scale, slopes / sizes, offsets)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities ``(n, classes)``, if all classes are equally common."""
        return softmax(self.logits(scores), axis=1)

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """The logarithms ``(n, classes)`` of the probabilities, up to a constant in each row."""
        return _terms(_relative(scores, self.centre) / self.scale) @ self.slopes + self.offsets


def _relative(scores: np.ndarray, centre: float) -> np.ndarray:
    """Scores ``(n, classes)`` that count from ``centre`` for two classes, and from each row's highest for more."""
    scores = np.asarray(scores, np.float64)
    if scores.ndim == 1:
        return np.column_stack([np.zeros(len(scores)), scores - centre])
    return scores - scores.max(axis=1, keepdims=True)


def _terms(z: np.ndarray) -> np.ndarray:
    return np.stack([z, np.arcsinh(z)], axis=-1)


def sharpening(log_probabilities: Callable[[float], np.ndarray], codes: np.ndarray) -> float:
    """The factor on the logits that makes the mean probability of the class predicted equal the share that is right.

    Cross-entropy alone does not: over many classes, it is ruled by the few rows whose own class came far behind.
    """
    weights = _even_weights(codes)
    logs = log_probabilities(1)
    # One more row, judged by chance, keeps a few rows that are all right from earning certainty.
    accuracy = (len(codes) * (weights @ (logs.argmax(axis=1) == codes)) + 1 / logs.shape[1]) / (len(codes) + 1)
    place = bisect(_SHARPENINGS[:-1], accuracy, key=lambda factor: weights @ np.exp(log_probabilities(factor).max(1)))
    return float(_SHARPENINGS[place])


def _fit_many_classes(terms: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and the offsets for more than two classes.

    Offsets change verdicts, and one that rests on a few rows is mostly noise. So there are none, unless offsets
    that follow each class's size, or else free ones, are better by Schwarz's criterion and no less accurate.
    """
    counts, weights = np.bincount(codes), _even_weights(codes)
    n = 1 / (weights @ weights)  # the number of rows of equal weight that would say as much
    price = math.log(n) / (2 * n)

    def accuracy(slopes: np.ndarray, offsets: np.ndarray) -> float:
        return weights @ ((terms @ slopes + offsets).argmax(axis=1) == codes)

    slopes, offsets, least = _least_cross_entropy(terms, codes, np.empty((len(counts), 0)))
    plain = accuracy(slopes, offsets)
    for patterns in (np.log(counts / counts.max())[:, None], np.eye(len(counts))[:, 1:]):
        if patterns.any() and (cost := price * patterns.shape[1]) < least:
            *fitted, loss = _least_cross_entropy(terms, codes, patterns)
            if loss + cost < least and accuracy(*fitted) >= plain:
                (slopes, offsets), least = fitted, loss + cost
    logits = terms @ slopes + offsets
    factor = sharpening(lambda factor: log_softmax(factor * logits, axis=1), codes)
    return factor * slopes, factor * offsets


def _least_cross_entropy(
    terms: np.ndarray, codes: np.ndarray, patterns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The two slopes and the offsets that fit ``codes`` best, and their loss.

    The offsets are a weighted sum of the columns of ``patterns``, which has a row for each class.
    """
    n, k, _ = terms.shape
    # Platt's targets: a few rows that happen to be separable do not earn certainty. However many classes there are,
    # the doubt adds up to about two rows.
    counts = np.bincount(codes)[codes, None]
    doubt = 1 / ((k - 1) * counts + 2)
    targets = np.where(codes[:, None] == np.arange(k), 1 - doubt, doubt / (k - 1))
    weights = _even_weights(codes)[:, None]

    def loss(solution: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(terms @ solution[:2] + patterns @ solution[2:], axis=1)
        error = weights * (np.exp(logs) - targets)
        gradient = np.concatenate([error.reshape(-1) @ terms.reshape(n * k, 2), error.sum(axis=0) @ patterns])
        return -float((weights * targets * logs).sum()), gradient

    bounds = [(0, None), (_LEAST_SLOPE, None)] + [(None, None)] * patterns.shape[1]
    start = np.concatenate([[0, 1], np.zeros(patterns.shape[1])])
    options = {"ftol": 1e-12 if k == 2 else 1e-5, "gtol": 1e-8}  # of more classes, `sharpening` has the last word
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x[:2], patterns @ found.x[2:], float(found.fun)


def _even_weights(codes: np.ndarray) -> np.ndarray:
    """A weight for each row, such that the classes weigh the same and all rows together 1."""
    counts = np.bincount(codes)
    return 1 / (len(counts) * counts[codes])
