"""From a classifier's scores to probabilities (``Calibration``), and from those to verdicts (``DecisionRule``).

Both are learned from scores on rows that the classifier did not train on.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, logit, softmax
from scipy.stats import binom

from embedstore import InputError
from embedstore._arrays.ranges import number_below

from .classifiers.base import State

NO_VERDICT = ""
_LEAST_SLOPE = 1e-6  # so that calibration never reverses or loses the classifier's order
_RISK = 0.05  # that the true false positive rate is above the one asked for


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


@dataclass(frozen=True)
class DecisionRule:
    """Turns logits at even odds into verdicts, under a prior or a limit on false positives.

    Of two classes, the second is predicted where its log-odds are above ``cut``, and ``shift`` is the prior's
    log-odds. A row of NaN is one without evidence: it gets the prior, and no prediction.
    """

    classes: list[str]
    shift: float
    cut: float

    @classmethod
    def of(
        cls, classes: list[str], threshold: float, negatives: np.ndarray, prior: float | None, max_fpr: float | None
    ) -> Self:
        """The rule for a request. ``negatives`` are the first class's held-out log-odds, in rising order."""
        for argument, share in (("`prior`", prior), ("`max_fpr`", max_fpr)):
            if share is not None and len(classes) > 2:
                raise InputError(f"{argument} is for a judge of two classes, and this one has {len(classes)}. Drop it.")
            if share is not None:
                number_below(f"{argument}, a share such as 0.05 for 5%,", share, 1, zero=False)
        shift = 0.0 if prior is None else float(logit(prior))
        cut = logit(threshold) - shift if max_fpr is None else _cut(negatives, max_fpr, classes[0])
        return cls(classes, shift, float(cut))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        logits = np.nan_to_num(logits, nan=0)
        logits[:, -1] += self.shift
        return softmax(logits, axis=1)

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        binary = len(self.classes) == 2
        codes = (logits[:, 1] - logits[:, 0] > self.cut).astype(int) if binary else logits.argmax(axis=1)
        return np.array([*self.classes, NO_VERDICT])[np.where(np.isnan(logits[:, 0]), -1, codes)]

    def verdicts(self, logits: np.ndarray) -> pd.DataFrame:
        """The columns ``p_machine`` (or a ``p_CLASS`` for each class) and ``prediction``."""
        frame = pd.DataFrame(self.probabilities(logits), columns=[f"p_{name}" for name in self.classes])
        frame = frame[["p_machine"]] if self.classes == ["human", "machine"] else frame
        return frame.assign(prediction=self.predictions(logits))


def least_rate(n_negatives: int) -> float:
    """The lowest limit on false positives that so many rows support, rounded up to two digits."""
    rate = 1 - _RISK ** (1 / n_negatives)
    unit = 10.0 ** (math.floor(math.log10(rate)) - 1)
    return math.ceil(rate / unit) * unit


def _cut(negatives: np.ndarray, rate: float, name: str) -> float:
    """The lowest held-out score that a new row of this class exceeds at most at ``rate``, but for ``_RISK``.

    The true rate above the k-th highest of n scores is over ``rate`` if fewer than k fell in the top ``rate``.
    """
    n = len(negatives)
    k = int(np.count_nonzero(binom.cdf(np.arange(n), n, rate) <= _RISK))
    if not k:
        raise InputError(
            f"`max_fpr={rate:g}` takes {np.ceil(math.log(_RISK) / math.log1p(-rate)):,.0f} held-out {name} rows to "
            f"vouch for, and this judge has {n:,}. Ask for {least_rate(n):g} or more, or train on more {name} rows."
        )
    return float(negatives[-k])
