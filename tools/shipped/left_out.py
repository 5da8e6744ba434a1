"""What a shipped judge learns from writers that were left out of its training: its calibration and its errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from judges.evaluation._metrics import measure
from judges.saved._lengths import LengthCalibration, knot_shares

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
_KNOTS = np.array([7, 11, 17, 26, 35, 60, 110, 220])
# What is added to the captioner score's log-odds at each knot, as such machines give way to chat models.
_CAPTIONER_SHIFTS = np.array([-0.2, -0.2, -0.7, -2, -30, -30, -30, -30])
_LONGEST_CAPTIONER = 26
_SMOOTHNESS = 5e-4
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
    calibration = _fit(texts, scores, words)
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


def _fit(texts: pd.DataFrame, scores: np.ndarray, words: np.ndarray) -> LengthCalibration:
    """The captioner score's lines; then beside them, the chat score's that leave the least cross-entropy."""
    shares, weights, machine = knot_shares(_KNOTS, words), _weights(texts), (texts["kind"] != "human").to_numpy()
    chat_scores, captioner_scores = scores.T
    captioner_lines = _captioner_lines(texts, captioner_scores)
    rival = shares @ captioner_lines[0] * captioner_scores + shares @ captioner_lines[1]

    def loss(solution: np.ndarray) -> tuple[float, np.ndarray]:
        lines = solution.reshape(2, -1)
        own = shares @ lines[0] * chat_scores + shares @ lines[1]
        log_odds = np.maximum(own, rival)
        errors = weights * (expit(log_odds) - machine) * (own >= rival)
        gradient = np.stack([errors * chat_scores, errors]) @ shares
        # A small penalty keeps the lines from jumping between knots that have few texts.
        steps = np.diff(lines)
        gradient[:, 1:] += _SMOOTHNESS * steps
        gradient[:, :-1] -= _SMOOTHNESS * steps
        entropy = weights @ (np.logaddexp(0, log_odds) - machine * log_odds)
        return entropy + _SMOOTHNESS * np.square(steps).sum() / 2, gradient.reshape(-1)

    start, least = np.repeat([0.5, 0], len(_KNOTS)), np.repeat([0, -np.inf], len(_KNOTS))
    chat_lines = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(least)).x.reshape(2, -1)
    return LengthCalibration(_KNOTS, *np.stack([chat_lines, captioner_lines], axis=-1))


def _captioner_lines(texts: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
    """The slope and the offset at each knot, from COCO's photos alone: elsewhere the subject gives captioners away."""
    rows = (texts["set"].str.startswith("coco") & (texts["kind"] != "chat")).to_numpy()
    fitted = LogisticRegression(class_weight="balanced").fit(scores[rows, None], texts["kind"][rows] != "human")
    return np.stack([fitted.coef_[0] * (_KNOTS <= _LONGEST_CAPTIONER), fitted.intercept_ + _CAPTIONER_SHIFTS])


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
