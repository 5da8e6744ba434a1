"""The scores of the judge ``shipped``, which are linear in the feature ``style``.

Each is a sum of regressions on single parts of the feature, which carries over to new writers better than one on
them all. It also lets the cheap parts learn from more texts: the n-grams from all, RoBERTa's states from a sample,
and SmolVLM's states and log-probabilities from a smaller one. The score for captioners also adds ``COCO_JUDGE``'s.
Long captions are scored by their n-grams alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import embedstore
import judges
from embedstore._recipe import Recipe
from embedstore.text._captions import normalise
from judges.classifiers._base import State
from judges.saved._archive import read_archive
from judges.saved._lengths import LengthCalibration

from .captions import OLDER_SETS, rivals, training_weights
from .left_out import Role, calibration, error_state, left_out_scores

# A function from a name for the store, some texts and a feature to the feature's values.
Embedder = Callable[[str, pd.DataFrame, str], np.ndarray]

# A judge of the older captioners, on all of `style`. It takes longest to make, so it is kept.
COCO_JUDGE = Path(__file__).with_name("coco_captioners.judge")
_STATES, _DECODER_STATES, _LOGPROBS = "roberta:layer=6", "smolvlm-text:layer=20", "smolvlm-text-logprob"
_LENGTH_COLUMN = f"{_LOGPROBS}: log of tokens"
# How many short texts of each set are embedded. The older sets, which hold many systems, give four times as many.
_STATES_PER_SET, _STYLE_PER_SET, _STYLE_PER_MEASURED_SET = 500, 100, 180
_LONG_PER_SET = 600
_ROLES = [Role(0, "chat", False, 0.08, steepness=2), Role(1, "captioner", False, 0.08), Role(2, "chat", True, 0.7)]


class Term(NamedTuple):
    """One regression: the number of its score in ``_ROLES``, the part that it reads, and its weight in that score."""

    score: int
    part: str
    C: float
    weight: float


TERMS = [
    Term(0, "ngrams", 2, 0.2),
    Term(0, _STATES, 2, 0.8),
    Term(0, _DECODER_STATES, 10, 0.6),
    Term(0, _LOGPROBS, 10, 2),
    Term(1, "ngrams", 2, 0.1),
    Term(1, _STATES, 10, 0.4),
    Term(1, _DECODER_STATES, 10, 0.3),
    Term(2, "ngrams", 8, 1),
]


def style_sample(texts: pd.DataFrame) -> pd.Series:
    """Which texts have all of ``style`` embedded."""
    return _sample(texts, np.where(texts["use"] == "ship", _STYLE_PER_SET, _STYLE_PER_MEASURED_SET))


def heavy_state(texts: pd.DataFrame, embedded: Embedder) -> tuple[State, dict[str, Any]]:
    """The entries of the judge's state, and those of its training record."""
    coco = read_archive(COCO_JUDGE)
    names = Recipe.from_json(coco["recipe"]).column_names
    texts = texts[~texts["long"] | (texts["rank"] < _LONG_PER_SET)].reset_index(drop=True)
    terms = Terms(texts, names, embedded)
    mix = np.zeros((len(TERMS), len(_ROLES)))
    mix[np.arange(len(TERMS)), [term.score for term in TERMS]] = [term.weight for term in TERMS]

    def axes(learned: np.ndarray) -> np.ndarray:
        """Each score's axis, and after it the intercept."""
        mixed = mix.T @ terms.fit(learned)
        mixed[1] += np.append(coco["judge/axes"][0], coco["judge/intercepts"])
        return mixed

    # The judge of COCO has seen the older sets, so they cannot be left out.
    known = (style_sample(texts) & ~texts["set"].isin(OLDER_SETS.values())) | texts["long"]
    scores = left_out_scores(texts, lambda learned, scored: terms.values[scored] @ axes(learned).T)[known]
    tokens, short = np.exp(terms.values[:, [names.index(_LENGTH_COLUMN)]].toarray()[:, 0]), style_sample(texts)
    tokens_per_word = tokens[short].sum() / texts["words"][short].sum()
    texts = texts[known]
    lines = calibration(texts, scores, _ROLES)
    errors, record = error_state(texts, LengthCalibration(lines).logits(scores, texts["words"].to_numpy())[:, 1])
    whole = axes((terms.texts["use"] == "ship").to_numpy())
    model = {
        "recipe": coco["recipe"],
        "judge": "logistic",
        "judge/axes": whole[:, :-1].astype(np.float32),
        "judge/intercepts": whole[:, -1],
        "lengths/column": names.index(_LENGTH_COLUMN),
        "lengths/tokens_per_word": float(tokens_per_word),
    }
    return model | lines | errors, record


class Terms:
    """The regressions of ``TERMS``. ``values`` has each text's known columns of ``style``, and then a 1."""

    def __init__(self, texts: pd.DataFrame, names: list[str], embedded: Embedder) -> None:
        self.texts = texts
        self._columns = {
            part: np.flatnonzero([name.startswith((f"{part}[", f"{part}: ")) for name in names])
            for part in ("ngrams", _STATES, _LOGPROBS, _DECODER_STATES)
        }
        whole, with_states = style_sample(texts), _sample(texts, _STATES_PER_SET) & (texts["use"] == "ship")
        style = embedded("style", texts[whole], "style")
        self._parts = {
            "ngrams": (np.ones(len(texts), bool), _ngrams(texts)),
            _STATES: (with_states, embedded("states", texts[with_states], _STATES)),
            **{part: (whole, style[:, self._columns[part]]) for part in (_LOGPROBS, _DECODER_STATES)},
        }
        dense = sparse.eye_array(len(texts), format="csc", dtype=np.float32)[:, np.flatnonzero(whole)]
        dense = dense @ sparse.csr_array(style[:, : self._columns["ngrams"][0]])
        self.values = sparse.hstack([dense, self._parts["ngrams"][1], np.ones((len(texts), 1), np.float32)], "csr")

    def fit(self, learned: np.ndarray) -> np.ndarray:
        """For each term, its axis and intercept as learned from these texts."""
        fitted = np.zeros((len(TERMS), self.values.shape[1]))
        for axis, term in zip(fitted, TERMS, strict=True):
            (_, kind, long, *_), (has_part, X) = _ROLES[term.score], self._parts[term.part]
            rows = (learned & rivals(self.texts, kind) & (self.texts["long"] == long))[has_part].to_numpy()
            own, X, mean, scale = self.texts[has_part][rows], X[rows], np.zeros(X.shape[1]), 1.0
            if not sparse.issparse(X):
                mean, scale = X.mean(axis=0), X.std(axis=0) * np.sqrt(X.shape[1])
                X = (X - mean) / scale
            model = LogisticRegression(C=term.C, tol=2e-4, max_iter=300)
            slopes = model.fit(X, own["label"] == "machine", training_weights(own)).coef_[0] / scale
            axis[self._columns[term.part]], axis[-1] = slopes, model.intercept_[0] - slopes @ mean
        return fitted


def train_coco_judge(captions: Path, store: Path) -> None:
    """Write ``COCO_JUDGE``: logistic regression for the older captioners, against people on the same photos."""
    rows = embedstore.read_table(captions)
    rows = rows[rows["source"].isin(OLDER_SETS)]
    # These systems say one sentence for many photos. It counts once.
    again = rows.assign(caption=rows["caption"].map(normalise)).duplicated(["caption", "label"])
    rows = rows.assign(used=again.map({False: "yes", True: "no"}))
    # The only one of them from after 2017 has the fewest captions, so its rows count eight times.
    rows = pd.concat([rows, *[rows[rows["source"] == "ofa-large"].assign(used="yes")] * 7])
    embedstore.embed(rows, store, "style", precision="float32")
    judges.train(store, "style", "logistic:C=1", where="used=yes", progress=True).save(COCO_JUDGE)


def _sample(texts: pd.DataFrame, per_set: int | np.ndarray) -> pd.Series:
    return ~texts["long"] & (texts["rank"] < per_set * np.where(texts["set"].isin(OLDER_SETS.values()), 4, 1))


def _ngrams(texts: pd.DataFrame) -> sparse.csr_array:
    pieces = (texts[["caption"]][start : start + 2048] for start in range(0, len(texts), 2048))
    dense = (embedstore.encode(piece, "ngrams")["ngrams"].astype(np.float32) for piece in pieces)
    return sparse.vstack([sparse.csr_array(values) for values in dense], "csr")
