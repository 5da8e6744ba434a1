"""What length, formatting or the photo alone would score on the same splits, and which cells that may explain."""

import re
from collections.abc import Callable
from typing import NamedTuple
from warnings import catch_warnings

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from embedstore.store.store import Store

from ..classifiers.bayes import NaiveBayes
from ..selection import column_text
from ..splitting import Split
from ._bootstrap import balanced_accuracy, estimate, interval, mean_of_defined
from .inputs import Study
from .metrics import Figures

LEAVES = 16
UNEVEN_MIX = 0.05  # how far above chance the photo's ceiling must be to matter
_PUNCTUATION = re.compile(r"[^\w\s']")
_FINDINGS = {
    "length": "Length alone (the numbers of words and characters) scores",
    "formatting": "Formatting alone (capitals, punctuation and spacing) scores",
    "photo": "The mix of labels differs between images, and the photo alone scores",
    "photo_ceiling": "The mix of labels differs between images, so the photo alone could score up to",
}
_CURES = {
    "length": "Compare captions of like length.",
    "formatting": "Use features that are known to read normalised captions.",
    **dict.fromkeys(["photo", "photo_ceiling"], "Use images that have captions of every class."),
}

Guess = Callable[[Split], np.ndarray]  # the classes of a split's test rows


class Sight(NamedTuple):
    """What a feature may have read. One of unknown identity may have read anything."""

    text: bool
    formatting: bool
    photo: bool


def measure_shortcuts(study: Study, features: list[str]) -> dict[str, Figures]:
    """Balanced accuracy and its interval, for each shortcut that the table's columns allow."""
    table, found = study.selection.table, {}
    if study.captions is not None:
        texts, distinct = study.captions
        lengths = np.array([(text.count(" "), len(text)) for text in distinct])
        found["length"] = _score(study, _tree(lengths, texts))
        spellings, distinct = pd.factorize(table["caption"].astype("string").fillna(""))
        marks = np.array([*map(_formatting, distinct.tolist())])
        found["formatting"] = _score(study, _tree(marks, spellings))
    if "image" in table:
        images = pd.factorize(column_text(table, "image", "--group"))[0]
        found["photo_ceiling"] = _score(study, lambda split: _best_for_each(images[split.test], split.truth))
        parts = (part for feature in features for part in study.store._parts(feature))
        photo = next((part for part in parts if not _sight(study.store, [part]).text), None)
        if photo and _is_uneven(found["photo_ceiling"], study):
            found["photo"] = _score(study, _naive_bayes(study, photo))
    return found


def explaining(study: Study, shortcuts: dict[str, Figures], cell: Figures) -> list[str]:
    """The shortcuts that a cell's feature can see, and that get most of the way from chance to its score."""
    sight, chance = _sight(study.store, study.store._parts(cell["feature"])), 1 / study.n_classes
    uneven = "photo_ceiling" in shortcuts and _is_uneven(shortcuts["photo_ceiling"], study)
    visible = {
        "length": sight.text,
        "formatting": sight.formatting,
        "photo": sight.photo,
        "photo_ceiling": sight.photo and uneven and "photo" not in shortcuts,
    }
    if not _above(cell["intervals"]["balanced_accuracy"], chance):
        return []
    most = chance + (cell["balanced_accuracy"] - chance) * 2 / 3
    return [
        name
        for name, figures in shortcuts.items()
        if visible[name] and _above(figures["interval"], chance) and figures["balanced_accuracy"] >= most
    ]


def shortcut_warnings(shortcuts: dict[str, Figures], cells: list[Figures]) -> list[str]:
    warnings = []
    for name, figures in shortcuts.items():
        if features := dict.fromkeys(cell["feature"] for cell in cells if name in cell["shortcuts"]):
            warnings.append(
                f"{_FINDINGS[name]} {figures['balanced_accuracy']:.3f} balanced accuracy on the same splits. "
                f"That is at least two thirds as far above chance as the marked cells of {', '.join(features)}, "
                f"and may explain them. {_CURES[name]}"
            )
    return warnings


def _formatting(caption: str) -> tuple[bool, ...]:
    """What normalisation removes: a first capital, later ones, a final stop, other punctuation, stray spaces."""
    text = caption.strip()
    return (
        text[:1].isupper(),
        text[1:] != text[1:].lower(),
        text.endswith((".", "!", "?")),
        bool(_PUNCTUATION.search(text[:-1])),
        caption != " ".join(text.split()) or any(gap in text for gap in (" .", " ,", " '")),
    )


def _above(bounds: list[float] | None, chance: float) -> bool:
    return bounds is not None and bounds[0] > chance


def _is_uneven(ceiling: Figures, study: Study) -> bool:
    return ceiling["balanced_accuracy"] >= 1 / study.n_classes + UNEVEN_MIX


def _score(study: Study, guess: Guess) -> Figures:
    draws = mean_of_defined(
        [balanced_accuracy(study.bootstrap, s.test, s.truth, guess(s), study.n_classes) for s in study.splits]
    )
    return {"balanced_accuracy": estimate(draws), "interval": interval(draws)}


def _tree(cues: np.ndarray, of_row: np.ndarray) -> Guess:
    """A small tree on ``cues[of_row]``. It is fitted to the counts of distinct rows, of which there are few."""
    pattern = pd.DataFrame(cues).groupby(list(range(cues.shape[1]))).ngroup().to_numpy()
    patterns, of_row = cues[np.unique(pattern, return_index=True)[1]], pattern[of_row]

    def guess(split: Split) -> np.ndarray:
        kinds, classes, shares = _class_shares(of_row[split.train], split.codes[split.train])
        tree = DecisionTreeClassifier(max_leaf_nodes=LEAVES, min_weight_fraction_leaf=0.01, random_state=0)
        with catch_warnings(action="ignore", category=UserWarning):  # that there are few rows for so many classes
            tree.fit(patterns[kinds], classes, shares)
        return tree.predict(patterns)[of_row[split.test]]

    return guess


def _naive_bayes(study: Study, feature: str) -> Guess:
    X = study.read(feature)
    return lambda split: NaiveBayes().fit(X.take(split.train), split.codes[split.train]).predict(X.take(split.test))


def _best_for_each(kinds: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The answers with the highest balanced accuracy that give all rows of a kind one class. They use the truth."""
    present, classes, shares = _class_shares(kinds, truth)
    order = np.lexsort((-shares, present))
    distinct, first = np.unique(present[order], return_index=True)
    return classes[order][first][np.searchsorted(distinct, kinds)]


def _class_shares(kinds: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair of a kind and a class that occurs, and what share of the class it holds."""
    totals = np.bincount(codes)
    pairs, counts = np.unique(kinds * len(totals) + codes, return_counts=True)
    return pairs // len(totals), pairs % len(totals), counts / totals[pairs % len(totals)]


def _sight(store: Store, parts: list[str]) -> Sight:
    sights = []
    for record in map(store._manifest.features.get, parts):
        if record and record.sources:
            sights.append(_sight(store, list(record.sources)))
        elif record and record.identity:
            normalisation = record.identity.get("normalisation")
            sights.append(Sight(normalisation is not None, normalisation == "none", "image_keys" in record.arrays))
        else:
            sights.append(Sight(True, True, True))
    return Sight(*map(any, zip(*sights, strict=True)))
