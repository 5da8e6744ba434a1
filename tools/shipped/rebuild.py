"""Rebuilding the shipped judges: ``python -m tools.shipped.rebuild DATA STORES [fast]``.

``DATA`` holds coco/captions.csv and modern/captions.parquet. ``STORES`` keeps what the default judge needs embedded,
which takes about an hour of one core the first time. With ``fast``, only that judge is built, in a minute or two.

Each judge has two linear scores: one for chat models against all people, and one for captioners against COCO's
annotators on the same photos. Both are calibrated on writers that were left out of training.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import embedstore
from embedstore import __version__
from embedstore._recipe import Part, Recipe
from embedstore.text._captions import NORMALISATION, normalise
from embedstore.text._words import WORD_IDS, split_words
from judges.classifiers._base import State, nested
from judges.classifiers._fast import NgramCounts
from judges.classifiers._ngrams import NgramWeights
from judges.saved._judge import SavedJudge
from judges.shipped import FILES
from judges.training._train import train

from .captions import OLDER_SETS, read_captions, training_texts
from .english import english_state
from .left_out import calibrated_state, left_out_scores

# A function from a name for the store, some texts and a feature to the feature's values.
Embedder = Callable[[str, pd.DataFrame, str], np.ndarray]

_NEWEST_SETS = ("wildvision_vlms", "coco_comprecap")
_STATES = "roberta:layer=6"
# The depths to which the default judge's texts are sampled (see `training_texts`): to count their n-grams, to embed
# their states, and to embed all of `style` for the calibration, where `max_fpr` needs many more of people's.
_COUNTED_DEPTH, _EMBEDDED_DEPTH, _HUMAN_DEPTH, _MACHINE_DEPTH = 20, 4, 6, 3
_LATER_DEPTH = 30  # of the later sentences, of which there are far more than `fast` needs
_MEMORY = 1 << 30


def rebuild(data: str, stores: str, only: str | None = None) -> None:
    """Build the judges, and write them into the package."""

    def embedded(name: str, texts: pd.DataFrame, feature: str) -> np.ndarray:
        path = Path(stores, f"{name}.zarr")
        embedstore.embed(texts[["caption"]], path, feature, precision="float32")
        # A store that was kept from another sample has more rows, and in another order.
        store = embedstore.open(path)
        row_of = {caption: row for row, caption in enumerate(store.rows["caption"])}
        return store[feature][[row_of[caption] for caption in texts["caption"]]]

    Path(stores).mkdir(parents=True, exist_ok=True)
    rows = read_captions(Path(data))
    texts, english = training_texts(rows), english_state(rows["caption"][rows["use"] == "ship"])
    fast_judge(texts, english).save(FILES["fast"])
    if only != "fast":
        captioners = _captioner_judge(Path(data, "coco", "captions.csv"), Path(stores, "captioners.zarr"))
        default_judge(texts, english, captioners, embedded).save(FILES["shipped"])


def fast_judge(texts: pd.DataFrame, english: State) -> SavedJudge:
    """The judge ``fast``, from the texts of ``training_texts``."""
    texts = texts[(texts["form"] != "later") | (texts["depth"] < _LATER_DEPTH)]
    # COCO's annotators cannot be left out of the captioner score. It trains on some, and is calibrated on others.
    always = (texts["set"] == "coco_val_human").to_numpy()
    scored = texts[~always]

    def scores_without(left_out: np.ndarray) -> np.ndarray:
        others = ~texts["writer"].isin(scored["writer"][left_out]).to_numpy()
        words = split_words(scored["caption"][left_out].tolist())
        return _ngram_weights(texts[others], texts[others | always]).scores(words.ids, words.counts)

    lengths = split_words(scored["caption"].tolist()).counts
    calibration, figures = calibrated_state(scored, left_out_scores(scored, scores_without), lengths)
    identity = {"feature": "words", "ids": WORD_IDS, "length": 1000, "normalisation": NORMALISATION}
    recipe = Recipe("words", ["words"], [Part("words", [1000], identity)])
    model = {"judge": "fast", **nested("judge", _ngram_weights(texts, texts).state())}
    return _judge(recipe, model | calibration | english, texts, figures)


def _ngram_weights(chat_texts: pd.DataFrame, captioner_texts: pd.DataFrame) -> NgramWeights:
    chat = chat_texts[chat_texts["kind"] != "captioner"]
    captioner = captioner_texts[(captioner_texts["kind"] == "captioner") | (captioner_texts["writer"] == "coco_human")]
    tables = [_ngram_score(chat, C=1), _ngram_score(captioner, C=0.15)]
    slots = np.union1d(*(table.slots for table in tables))
    weights = np.zeros((len(slots), len(tables)))
    for column, table in zip(weights.T, tables, strict=True):
        column[np.searchsorted(slots, table.slots)] = table.weights[:, 0]
    return NgramWeights(slots, weights, np.concatenate([table.intercepts for table in tables]))


def _ngram_score(texts: pd.DataFrame, C: float) -> NgramWeights:
    words = split_words(texts["caption"].tolist())
    counts = NgramCounts([(words.ids, words.counts)], _MEMORY)
    solution, _ = counts.fit((texts["kind"] != "human").to_numpy(), _training_weights(texts), C, 300)
    return counts.weights([solution])


def default_judge(texts: pd.DataFrame, english: State, captioners: SavedJudge, embedded: Embedder) -> SavedJudge:
    """The default judge, whose captioner score is that of ``captioners``.

    Its chat score reads only the cheapest parts of ``style``, so that it can learn from thousands of long captions.
    """
    recipe, names = captioners.recipe, np.array(captioners.recipe.column_names)
    state_columns, ngram_columns = (np.char.startswith(names, f"{part}[") for part in (_STATES, "ngrams"))
    captioner_axis, captioner_intercept = captioners._state["judge/axes"][0], captioners._state["judge/intercepts"][0]

    counted = texts[(texts["kind"] != "captioner") & (texts["depth"] < _COUNTED_DEPTH)]
    sampled = counted[counted["depth"] < _EMBEDDED_DEPTH]
    depth = np.where(texts["kind"] == "human", _HUMAN_DEPTH, _MACHINE_DEPTH)
    short = texts[(texts["form"] != "long") & (texts["depth"] < depth) & ~texts["set"].isin(OLDER_SETS.values())]
    ngrams, states, style = _ngrams(counted), embedded("states", sampled, _STATES), embedded("short", short, "style")

    def chat_score(unseen: set[str]) -> tuple[np.ndarray, float]:
        """The axis and intercept of two regressions added up, which carries over better than either."""
        axis = np.zeros(recipe.n_columns)
        axis[ngram_columns], first = _regression(counted, ngrams, unseen, C=4)
        mean, scale = states.mean(axis=0), states.std(axis=0) * np.sqrt(states.shape[1])
        slopes, second = _regression(sampled, (states - mean) / scale, unseen, C=10)
        axis[state_columns] = 0.7 * slopes / scale
        return axis, first + 0.7 * second - axis[state_columns] @ mean

    # The captioner score has no say in long captions, so they need none of its columns.
    long = (sampled["form"] == "long").to_numpy()
    scored, values = pd.concat([short, sampled[long]]), np.pad(style, ((0, long.sum()), (0, 0)))
    values[len(short) :, state_columns] = states[long]
    values[len(short) :, ngram_columns] = _ngrams(sampled[long]).toarray()

    def scores_without(left_out: np.ndarray) -> np.ndarray:
        axis, intercept = chat_score(set(scored["writer"][left_out]))
        return values[left_out] @ np.column_stack([axis, captioner_axis]) + [intercept, captioner_intercept]

    lengths = split_words(scored["caption"].tolist()).counts
    calibration, figures = calibrated_state(scored, left_out_scores(scored, scores_without), lengths)
    axis, intercept = chat_score(set())
    length_column = recipe.column_names.index("smolvlm-text-logprob: log of tokens")
    model = {
        "judge": "logistic",
        "judge/axes": np.vstack([axis, captioner_axis]),
        "judge/intercepts": np.array([intercept, captioner_intercept]),
        "lengths/column": length_column,
        "lengths/tokens_per_word": float(np.exp(style[:, length_column]).sum() / lengths[: len(short)].sum()),
    }
    older = texts[texts["set"].isin(OLDER_SETS.values())]
    return _judge(recipe, model | calibration | english, texts.loc[counted.index.union(older.index)], figures)


def _captioner_judge(captions: Path, store: Path) -> SavedJudge:
    """Logistic regression on all of ``style``, for the older captioners against people on the same photos."""
    rows = embedstore.read_table(captions)
    rows = rows[rows["source"].isin(OLDER_SETS)]
    # These systems say one sentence for many photos. It counts once.
    again = rows.assign(caption=rows["caption"].map(normalise)).duplicated(["caption", "label"])
    rows = rows.assign(used=again.map({False: "yes", True: "no"}))
    # The only one of them from after 2017 has the fewest captions, so its rows count eight times.
    rows = pd.concat([rows, *[rows[rows["source"] == "ofa-large"].assign(used="yes")] * 7])
    embedstore.embed(rows, store, "style", precision="float32")
    return train(store, "style", "logistic:C=1", where="used=yes", progress=True)


def _ngrams(texts: pd.DataFrame) -> sparse.csr_array:
    pieces = (texts[["caption"]][start : start + 4096] for start in range(0, len(texts), 4096))
    dense = (embedstore.encode(piece, "ngrams")["ngrams"].astype(np.float32) for piece in pieces)
    return sparse.vstack([sparse.csr_array(values) for values in dense], "csr")


def _regression(texts: pd.DataFrame, X: Any, unseen: set[str], C: float) -> tuple[np.ndarray, float]:
    """The slopes and intercept of a logistic regression on the texts of all writers but the ``unseen``."""
    rows = np.flatnonzero(~texts["writer"].isin(unseen))
    kept = texts.iloc[rows]
    fitted = LogisticRegression(C=C, max_iter=1000).fit(X[rows], kept["kind"] != "human", _training_weights(kept))
    return fitted.coef_[0], fitted.intercept_[0]


def _training_weights(texts: pd.DataFrame) -> np.ndarray:
    """Weights of mean 1, by which people and machines count the same among long texts and among short ones.

    A writer counts as the root of its number of texts, so that no model family or data set decides alone. The models
    of 2024 are the most like those to come, and count four times.
    """
    long = texts["form"] == "long"
    weights = texts.groupby(["kind", "writer", "form"])["kind"].transform("size") ** -0.5
    weights *= np.where(texts["set"].isin(_NEWEST_SETS), 4, 1)
    weights /= weights.groupby([texts["kind"], long]).transform("sum")
    return (weights / weights.mean()).to_numpy()


def _judge(recipe: Recipe, model: State, texts: pd.DataFrame, figures: dict[str, Any]) -> SavedJudge:
    labels = np.where(texts["kind"] == "human", "human", "machine")
    record = {
        "n_rows": len(texts),
        "n_groups": texts["writer"].nunique(),
        "group": "writer",
        "classes": {name: int((labels == name).sum()) for name in ("human", "machine")},
        "sources": texts["writer"].value_counts().sort_index().to_dict(),
        "target": "label",
        "seed": 0,
        **figures,
        "approximate": False,
        "converged": True,
        "notes": ["Most of those rows are single sentences. It does far better on long captions."],
        "embedstore": __version__,
    }
    classes = {"classes": ["human", "machine"], "threshold": 0.5}
    return SavedJudge({"recipe": recipe.to_json(), **classes, "training": record, **model})


if __name__ == "__main__":
    rebuild(*sys.argv[1:])
