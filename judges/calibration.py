"""From a classifier's scores to probabilities, learned on rows that the classifier did not train on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from .classifiers.base import State

_LEAST_SLOPE = 1e-6  # so that calibration never reverses or loses the classifier's order


@dataclass(frozen=True, eq=False)
class Calibration:
    """Platt scaling at even odds: a class's logit is ``slopes @ [z, asinh(z)] + offsets[class]``.

    The second term tames scores with heavy tails, such as naive Bayes's. Of two classes, ``z`` is 0 for the first
    and ``(score - centre) / scale`` for the second. With more, scores count from the row's highest instead.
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
        solution = _least_cross_entropy(terms / sizes, codes)
        return cls(centre, scale, solution[:2] / sizes, solution[2:])

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities ``(n, classes)``, if all classes are equally common."""
        return softmax(self.logits(scores), axis=1)

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """The logarithms ``(n, classes)`` of the probabilities, up to a constant in each row."""
        return _terms(_relative(scores, self.centre) / self.scale) @ self.slopes + self.offsets

    def state(self) -> State:
        return {"centre": self.centre, "scale": self.scale, "slopes": self.slopes, "offsets": self.offsets}

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(state["centre"], state["scale"], state["slopes"], state["offsets"])


def _relative(scores: np.ndarray, centre: float) -> np.ndarray:
    """Scores ``(n, classes)`` that count from ``centre`` for two classes, and from each row's highest for more."""
    scores = np.asarray(scores, np.float64)
    if scores.ndim == 1:
        return np.column_stack([np.zeros(len(scores)), scores - centre])
    return scores - scores.max(axis=1, keepdims=True)


def _terms(z: np.ndarray) -> np.ndarray:
    return np.stack([z, np.arcsinh(z)], axis=-1)


def _least_cross_entropy(terms: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The two slopes, followed by each class's offset, that fit ``codes`` best."""
    n, k, _ = terms.shape
    counts = np.bincount(codes, minlength=k)[codes, None]
    # Platt's targets: a few rows that happen to be separable do not earn certainty.
    targets = ((codes[:, None] == np.arange(k)) * counts + 1) / (counts + k)
    weights = 1 / (k * counts)

    def loss(solution: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(terms @ solution[:2] + solution[2:], axis=1)
        error = weights * (np.exp(logs) - targets)
        gradient = np.concatenate([error.reshape(-1) @ terms.reshape(n * k, 2), error.sum(axis=0)])
        return -float((weights * targets * logs).sum()), gradient

    bounds = [(0, None), (_LEAST_SLOPE, None)] + [(None, None)] * k
    start = np.concatenate([[0, 1], np.zeros(k)])
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-12, "gtol": 1e-8}).x
