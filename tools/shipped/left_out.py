"""What a shipped judge takes from writers that it never saw: its calibration, its thresholds and its error rates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from judges.evaluation._metrics import measure
from judges.saved._lengths import knot_shares

from .captions import LONG, rivals, training_weights

# Each fold leaves out some human sets and some model families. The last also takes the writers that are not named.
FOLDS = (
    "docci_human openstax_alt_human didemo_human wcma_human gpt minigpt mplug uform yi pokemon_blip2",
    "vg_paragraphs_human roco_human hl_human documerica_human blip claude pali idefics shoes_blip2 fashioniq_blip2",
    "vizwiz_human cmoa_teenie_human digitalgov_alt_human mosaic_human nlvr2_human gemini qwen flamingo cirr_blip2",
    "coco_human openstax_captions_human imagecode_human llm-2026 llava captioners-2017 ofa",
)
BANDS = (1, 8, 15, 25, 40, 80)  # the least words of each band of length
_KNOTS = {False: np.array([4, 7, 11, 17, 25, LONG - 1]), True: np.array([LONG, 60, 110, 220])}  # short, and long
_SILENT = -30  # the log-odds of a score at a length where it has no say
_SMOOTHNESS = 2e-3
_EDGES = np.linspace(-8, 8, 33)
_LEAST_ROWS = 30
_MOST_NEGATIVES = 10_000  # in a band


class Role(NamedTuple):
    """What a score does: it finds one ``kind`` of machine, in long captions or in short ones.

    ``odds`` multiply its calibrated odds. They share the short captions between the kinds, and they lean towards
    people, since a set of plain describers is flagged far more often than the mean of all sets. ``steepness``
    multiplies its slopes, where the real judge is surer than those that lacked a quarter of the writers.
    """

    score: int
    kind: str
    long: bool
    odds: float
    steepness: float = 1


def left_out_scores(texts: pd.DataFrame, scores_of: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Each text's scores from a judge that never saw its writer or, if it is one for measuring, from the real judge.

    ``scores_of(learned, scored)`` trains on the texts of one mask, and scores those of the other.
    """
    fold_of = {writer: number for number, writers in enumerate(FOLDS) for writer in writers.split()}
    ship = (texts["use"] == "ship").to_numpy()
    folds = np.where(ship, [fold_of.get(writer, len(FOLDS) - 1) for writer in texts["writer"]], len(FOLDS))
    scores = np.concatenate([scores_of(ship & (folds != fold), folds == fold) for fold in np.unique(folds)])
    return scores[np.argsort(np.argsort(folds, kind="stable"))]


def calibration(texts: pd.DataFrame, scores: np.ndarray, roles: Sequence[Role]) -> dict[str, np.ndarray]:
    """The entries of a ``LengthCalibration``: a line for each score and length, learned from the shippable texts."""
    knots = np.concatenate(list(_KNOTS.values()))
    slopes, offsets = np.zeros((len(knots), scores.shape[1])), np.full((len(knots), scores.shape[1]), float(_SILENT))
    for column, kind, long, odds, steepness in roles:
        rows = rivals(texts, kind) & (texts["long"] == long) & (texts["use"] == "ship")
        own = np.isin(knots, _KNOTS[long])
        slopes[own, column], offsets[own, column] = _lines(texts[rows], scores[rows, column], _KNOTS[long])
        slopes[own, column] *= steepness
        offsets[own, column] += np.log(odds)
    return {"lengths/knots": knots, "lengths/slopes": slopes, "lengths/offsets": offsets}


def _lines(texts: pd.DataFrame, scores: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The slopes and the offsets at the knots that leave the least cross-entropy."""
    shares, machine = knot_shares(knots, texts["words"].to_numpy()), (texts["label"] == "machine").to_numpy()
    weights = training_weights(texts) / len(texts)

    def loss(solution: np.ndarray) -> tuple[float, np.ndarray]:
        lines = solution.reshape(2, -1)
        log_odds = shares @ lines[0] * scores + shares @ lines[1]
        errors = weights * (expit(log_odds) - machine)
        gradient = np.stack([errors * scores, errors]) @ shares
        # A small penalty keeps the lines from jumping between knots that have few texts.
        steps = np.diff(lines)
        gradient[:, 1:] += _SMOOTHNESS * steps
        gradient[:, :-1] -= _SMOOTHNESS * steps
        entropy = weights @ (np.logaddexp(0, log_odds) - machine * log_odds)
        return entropy + _SMOOTHNESS * np.square(steps).sum() / 2, gradient.reshape(-1)

    start, least = np.repeat([0.5, 0], len(knots)), np.repeat([0, -np.inf], len(knots))
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(least)).x.reshape(2, -1)


def error_state(texts: pd.DataFrame, log_odds: np.ndarray, share: float = 0.8) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries of a judge's state that set ``max_fpr``, and those of its training record that tell its errors.

    ``max_fpr`` is set to hold for that ``share`` of people's sets, and not for their pooled rows.
    """
    texts = texts.assign(band=np.searchsorted(BANDS[1:], texts["words"], "right"), log_odds=log_odds)
    texts = texts[texts.groupby(["writer", "kind", "band"])["band"].transform("size") >= _LEAST_ROWS]
    people = texts[texts["label"] == "human"]
    negatives = [hard_writer(people[people["band"] == band], share) for band in range(len(BANDS))]
    state = {
        "negatives": rounded(np.concatenate(negatives)),
        "negatives/bands": list(BANDS),
        "negatives/counts": list(map(len, negatives)),
    }
    log_odds = texts["log_odds"].to_numpy()
    held_out = measure((texts["label"] == "machine").to_numpy(int), (log_odds > 0).astype(int), log_odds)
    return state, {"held_out": held_out, "left_out": _errors(texts)}


def hard_writer(people: pd.DataFrame, share: float) -> np.ndarray:
    """Rising log-odds, as from a set of people whose every quantile is higher than that of this ``share`` of sets.

    A set alone has too few texts to show its far tail. So each gives its median and the distance from there to its
    95th percentile, and all of them together give the tail's shape.
    """
    by_writer = people.groupby("writer")["log_odds"]
    middles, spreads = by_writer.median(), by_writer.quantile(0.95) - by_writer.median()
    standard = np.sort((people["log_odds"] - people["writer"].map(middles)) / people["writer"].map(spreads))
    shape = standard[np.linspace(0, len(standard) - 1, min(len(standard), _MOST_NEGATIVES)).astype(int)]
    return np.quantile(middles.to_numpy() + np.outer(shape, spreads), share, axis=1)


def rounded(values: np.ndarray) -> np.ndarray:
    """Values as multiples of 1/256, which compress well."""
    return (np.rint(256 * values) / 256).astype(np.float32)


def _errors(texts: pd.DataFrame) -> dict[str, Any]:
    """For each writer and band, how many texts were flagged, and a histogram of their log-odds."""
    writers = [
        {
            "writer": writer,
            "label": "human" if kind == "human" else "machine",
            "kind": kind,
            "band": int(band),
            "n": len(log_odds),
            "flagged": int((log_odds > 0).sum()),
            "histogram": np.bincount(np.searchsorted(_EDGES, log_odds), minlength=len(_EDGES) + 1).tolist(),
        }
        for (writer, kind, band), log_odds in texts.groupby(["writer", "kind", "band"])["log_odds"]
    ]
    return {"bands": list(BANDS), "edges": _EDGES.tolist(), "writers": writers}
