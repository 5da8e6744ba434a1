"""What depends on a caption's length in a shipped judge: its calibration, and how often it errs."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class LengthCalibration:
    """A line for each of a judge's scores and each length. The log-odds of ``machine`` are the highest line's.

    There is a score for each kind of machine, because captioners write more plainly than people, and chat models
    more richly. The state's slopes and offsets are ``(n_knots, n_scores)``, and are interpolated between the knots'
    numbers of words, on a logarithmic scale.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        shares = knot_shares(state["lengths/knots"], np.arange(state["lengths/knots"][-1] + 1))
        self._slopes, self._offsets = shares @ state["lengths/slopes"], shares @ state["lengths/offsets"]

    def lines(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes and the offsets ``(n, n_scores)`` for captions of these lengths."""
        return self._slopes.take(words, axis=0, mode="clip"), self._offsets.take(words, axis=0, mode="clip")

    def logits(self, scores: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Logits ``(n, 2)`` at even odds, from scores ``(n, n_scores)``. Those of ``human`` are 0."""
        slopes, offsets = self.lines(words)
        logits = np.zeros((len(scores), 2))
        logits[:, 1] = np.ascontiguousarray((slopes * scores + offsets).T).max(axis=0)
        return logits


def knot_shares(knots: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The weight ``(n, len(knots))`` that each knot has at each length."""
    places = np.log(np.maximum(words, 1))
    return np.column_stack([np.interp(places, np.log(knots), own) for own in np.eye(len(knots))])


def left_out_writers(left_out: Mapping[str, Any], label: str, band: int) -> list[dict[str, Any]]:
    """The records of the left-out writers with this label, in this band or else in the nearest that has any."""
    own = [writer for writer in left_out["writers"] if writer["label"] == label]
    nearest = min((writer["band"] for writer in own), key=lambda other: abs(other - band))
    return [writer for writer in own if writer["band"] == nearest]


def caught_share(left_out: Mapping[str, Any], band: int, cut: float) -> float:
    """The share of left-out machines' captions in this band whose log-odds are above ``cut``.

    A writer counts as the root of its number of captions, so that neither the largest nor the smallest decide.
    """
    histograms = np.array([writer["histogram"] for writer in left_out_writers(left_out, "machine", band)])
    below = (histograms.cumsum(axis=1) / np.sqrt(histograms.sum(axis=1, keepdims=True))).sum(axis=0)
    return 1 - np.interp(cut, left_out["edges"], below[:-1] / below[-1])


def error_rates(left_out: Mapping[str, Any], words: np.ndarray) -> dict[str, dict[str, float]]:
    """How often a judge erred on writers that it never saw, for captions as long as these.

    ``left_out`` is the entry of that name in the judge's ``training``. For ``human`` and for ``machine``, the result
    has the ``mean`` share of a writer's captions that were misjudged, and the ``least`` and the ``most`` of any one.
    """
    bands = np.bincount(np.searchsorted(left_out["bands"][1:], words, "right"))
    rates = {}
    for label in ("human", "machine"):
        figures = np.zeros(3)
        for band in np.flatnonzero(bands).tolist():
            flagged = np.array([entry["flagged"] / entry["n"] for entry in left_out_writers(left_out, label, band)])
            wrong = flagged if label == "human" else 1 - flagged
            figures += np.array([wrong.mean(), wrong.min(), wrong.max()]) * bands[band] / len(words)
        rates[label] = dict(zip(("mean", "least", "most"), figures.tolist(), strict=True))
    return rates
