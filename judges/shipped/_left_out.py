"""What a shipped judge learns from writers that were left out of its training: its calibration and its errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from ..evaluation.metrics import measure
from ..saved.lengths import LengthCalibration, knot_shares

KINDS = ("chat", "captioner")  # a judge has a score for each kind of machine, in this order
# Each fold leaves out one human set and some model families. The last also takes the families that are not named.
FOLDS = (
    ("docci_human", "gpt", "minigpt", "mplug", "ofa", "uform", "yi"),
    ("vg_paragraphs_human", "claude", "pali", "blip", "idefics", "bunny"),
    ("vizwiz_human", "gemini", "qwen", "shikra", "flamingo", "aria", "reka"),
    ("coco_human", "llava", "captioners-2017"),
)
BANDS = (1, 8, 15, 25, 40, 80)  # the least words of each band of length
# The share of a band's machine captions that are taken to come from captioners, which write ten words or so.
_CAPTIONER_SHARES = np.array([0.5, 0.5, 0.15, 0, 0, 0])
_KNOTS = np.array([3, 7, 11, 17, 26, 35, 60, 110, 220])
_LONGEST_CAPTIONER = 26
_NEVER = -30.0  # the offset of a score that has no say
_SMOOTHNESS = 2e-4
_EDGES = np.linspace(-8, 8, 33)
_LEAST_ROWS = 30


def left_out_scores(texts: pd.DataFrame, scores_without: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each text's scores from a judge that never saw its writer.

    ``scores_without(left_out)`` trains on the texts outside that mask, and scores those inside it.
    """
    fold_of = {writer: number for number, writers in enumerate(FOLDS) for writer in writers}
    folds = np.array([fold_of.get(writer, len(FOLDS) - 1) for writer in texts["writer"]])
    scores = np.empty((len(texts), len(KINDS)))
    for number in range(len(FOLDS)):
        scores[folds == number] = scores_without(folds == number)
    return scores


def calibrated_state(texts: pd.DataFrame, scores: np.ndarray, words: np.ndarray) -> tuple[dict[str, Any], dict]:
    """The entries of a judge's state that come from left-out scores, and those of its training record."""
    texts = texts.assign(band=np.searchsorted(BANDS[1:], words, "right"))
    machine = (texts["kind"] != "human").to_numpy()
    calibration = _fit(scores, words, machine, _weights(texts))
    log_odds = calibration.logits(scores, words)[:, 1]
    order = np.lexsort((log_odds[~machine], texts["band"][~machine]))
    state = {
        **calibration.state(),
        "negatives": log_odds[~machine][order].astype(np.float32),
        "negatives/bands": list(BANDS),
        "negatives/counts": np.bincount(texts["band"][~machine]).tolist(),
    }
    held_out = measure(machine.astype(int), (log_odds > 0).astype(int), log_odds)
    return state, {"held_out": held_out, "left_out": _errors(texts.assign(log_odds=log_odds))}


def _weights(texts: pd.DataFrame) -> np.ndarray:
    """Weights by which people and machines count the same in every band, so that length itself is no evidence.

    Within a kind, a writer counts as the root of its number of texts.
    """
    weights = texts.groupby(["band", "kind", "writer"])["kind"].transform("size") ** -0.5
    weights /= weights.groupby([texts["band"], texts["kind"]]).transform("sum")
    share = _CAPTIONER_SHARES[texts["band"]]
    weights *= np.select([texts["kind"] == "captioner", texts["kind"] == "chat"], [share, 1 - share], 1)
    return (weights / weights.sum()).to_numpy()


def _fit(scores: np.ndarray, words: np.ndarray, machine: np.ndarray, weights: np.ndarray) -> LengthCalibration:
    """The slopes and offsets with the least cross-entropy, kept smooth from knot to knot."""
    shares, shape = knot_shares(_KNOTS, words), (2, len(_KNOTS), len(KINDS))
    free = np.ones(shape, bool)
    free[:, _KNOTS > _LONGEST_CAPTIONER, KINDS.index("captioner")] = False
    start = np.where(free, [[[0.5]], [[0.0]]], [[[0.0]], [[_NEVER]]])

    def loss(solution: np.ndarray) -> tuple[float, np.ndarray]:
        both = start.copy()
        both[free] = solution
        lines = shares @ both[0] * scores + shares @ both[1]
        log_odds = lines.max(axis=1)
        errors = (weights * (expit(log_odds) - machine))[:, None] * (lines == log_odds[:, None])
        gradient = np.stack([shares.T @ (errors * scores), shares.T @ errors])
        steps = np.diff(both, axis=1) * free[:, 1:]
        gradient[:, 1:] += _SMOOTHNESS * steps
        gradient[:, :-1] -= _SMOOTHNESS * steps
        entropy = weights @ (np.logaddexp(0, log_odds) - machine * log_odds)
        return entropy + _SMOOTHNESS * np.square(steps).sum() / 2, gradient[free]

    least = np.broadcast_to([[[0.0]], [[-np.inf]]], shape)[free]  # no slope may reverse its score
    start[free] = minimize(loss, start[free], jac=True, method="L-BFGS-B", bounds=Bounds(least)).x
    return LengthCalibration(_KNOTS, *start)


def _errors(texts: pd.DataFrame) -> dict[str, Any]:
    """For each writer and band, how many texts were flagged, and a histogram of their log-odds."""
    writers = []
    for (writer, kind, band), log_odds in texts.groupby(["writer", "kind", "band"])["log_odds"]:
        if len(log_odds) >= _LEAST_ROWS:
            writers.append(
                {
                    "writer": writer,
                    "label": "human" if kind == "human" else "machine",
                    "kind": kind,
                    "band": int(band),
                    "n": len(log_odds),
                    "flagged": int((log_odds > 0).sum()),
                    "histogram": np.bincount(np.searchsorted(_EDGES, log_odds), minlength=len(_EDGES) + 1).tolist(),
                }
            )
    return {"bands": list(BANDS), "edges": _EDGES.tolist(), "writers": writers}
