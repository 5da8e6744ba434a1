"""From a score for each kind of writer to the probability of each class.

Machines differ from one another nearly as much as from people, so each source is learned apart.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, logsumexp
from sklearn.linear_model import LogisticRegression

from ..calibration import Calibration
from .state import State, nested, section

MOST_KINDS = 32
LEAST_GROUPS = 20  # a source with fewer is too rare to learn apart


def kinds_of(codes: np.ndarray, sources: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's kind, numbered from 0 in the order of the classes: its class, split by its commonest sources."""
    n_sources = int(sources.max()) + 1
    pairs, pair = np.unique(codes * n_sources + sources, return_inverse=True)
    spread = np.bincount(np.unique(pair * (groups.max() + 1) + groups) // (groups.max() + 1))
    apart = (spread >= LEAST_GROUPS) & (np.argsort(np.argsort(-spread, kind="stable")) < MOST_KINDS)
    kept = np.arange(len(pairs))
    for code in range(int(codes.max()) + 1):
        own = np.flatnonzero(pairs // n_sources == code)
        rest = own[~apart[own]]
        if len(rest):
            # The rare sources make one kind, or join the commonest where even together they are rare.
            together = len(np.unique(groups[np.isin(pair, rest)])) >= LEAST_GROUPS
            kept[rest] = rest[0] if together else own[spread[own].argmax()]
    return np.unique(kept[pair], return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Stack:
    """Logistic regression over the kinds' scores, summed by class. With one kind to a class, Platt scaling."""

    owners: np.ndarray  # each kind's class
    slopes: np.ndarray | None
    offsets: np.ndarray | None
    calibration: Calibration | None

    @classmethod
    def fit(cls, scores: np.ndarray, kinds: np.ndarray, owners: np.ndarray) -> Self:
        """From held-out scores ``(n, kinds)``, in which every kind occurs. Every class weighs the same."""
        codes = owners[kinds]
        if len(owners) == owners[-1] + 1:
            return cls(owners, None, None, Calibration.fit(_margins(scores), codes))
        counts = np.bincount(codes)
        regression = LogisticRegression(C=10, solver="newton-cholesky" if len(owners) < 12 else "lbfgs", max_iter=1000)
        regression.fit(scores.astype(np.float64), kinds, (len(codes) / len(counts) / counts)[codes])
        return cls(owners, regression.coef_.T, regression.intercept_, None)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """``(n, classes)``, at even odds."""
        if self.calibration:
            return log_softmax(self.calibration.logits(_margins(scores)), axis=1)
        logs = log_softmax(scores @ self.slopes + self.offsets, axis=1)
        return np.stack([logsumexp(logs[:, self.owners == code], axis=1) for code in np.unique(self.owners)], axis=1)

    def state(self) -> State:
        if self.calibration:
            return {"owners": self.owners, **nested("calibration", self.calibration.state())}
        return {"owners": self.owners, "slopes": self.slopes, "offsets": self.offsets}

    @classmethod
    def restored(cls, state: State) -> Self:
        if "slopes" in state:
            return cls(state["owners"], state["slopes"], state["offsets"], None)
        return cls(state["owners"], None, None, Calibration.restored(section("calibration", state)))


def _margins(scores: np.ndarray) -> np.ndarray:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
