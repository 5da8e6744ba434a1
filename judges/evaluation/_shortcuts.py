"""Shortcuts: what length, formatting or the photo alone would score, and which cells that may explain.

Each shortcut is scored on the same splits as the judges. The photo has two figures: ``photo_ceiling`` is the most that
any rule could score from knowing only the image, and ``photo`` is what naive Bayes scores on a stored image feature.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from embedstore import Store
from embedstore.table._table import as_text
from embedstore.table._where import column_text

from ..classifiers._bayes import NaiveBayes
from ..training._splitting import Split
from ._bootstrap import estimate, interval, mean_of_defined
from ._metrics import Figures
from ._study import Study

LEAVES = 16
UNEVEN_MIX = 0.05  # how far above chance the photo's ceiling must be to matter
_PUNCTUATION = re.compile(r"[^\w\s']")
_FINDINGS = {
    "length": "Length alone (the numbers of words and characters) scores",
    "formatting": "Formatting alone (capitals, punctuation and spacing) scores",
    "photo": "The mix of labels differs between images, and the photo alone scores",
    "photo_ceiling": "The mix of labels differs between images, so the photo alone could score up to",
}
_ADVICE = {
    "length": "Compare captions of like length.",
    "formatting": "Use features that are known to read normalised captions.",
    "photo": "Use images that have captions of every class.",
}

_Predictor = Callable[[Split], np.ndarray]  # gives the classes of a split's test rows


class _Reads(NamedTuple):
    """What a feature may have read. One of unknown identity may have read anything."""

    text: bool
    formatting: bool
    photo: bool


def measure_shortcuts(study: Study, features: list[str]) -> dict[str, Figures]:
    """Return the balanced accuracy and its interval for each shortcut that the table's columns allow."""
    table, store, found = study.selection.table, study.selection.stores[0], {}
    if study.captions is not None:
        found["length"] = _score(study, _tree(study.captions[1]))
        spelling, spellings = pd.factorize(as_text(table["caption"]))
        found["formatting"] = _score(study, _tree(np.fromiter(map(_formatting_cues, spellings), (bool, 5))[spelling]))
    images = pd.factorize(column_text(table, "image"))[0] if "image" in table else None
    if images is not None and _photo_is_beside_the_point(study, images):
        found["photo_ceiling"] = _score(study, lambda split: _best_possible(images[split.test], split.truth))
        parts = (part for feature in features for part in store.parts(feature))
        photo = next((part for part in parts if not _what_it_reads(store, [part]).text), None)
        if photo and _is_uneven(found["photo_ceiling"], study):
            X, judge = study.read(photo), NaiveBayes()
            found["photo"] = _score(study, lambda s: judge.fit(X.take(s.train), s.y[s.train]).predict(X.take(s.test)))
    return found


def possible_shortcuts(study: Study, shortcuts: dict[str, Figures], cell: Figures) -> list[str]:
    """Return the shortcuts that a cell's feature can see, and that get most of the way from chance to its score."""
    reads, chance = _what_it_reads(study.selection.stores[0], [cell["feature"]]), 1 / study.n_classes
    uneven = "photo_ceiling" in shortcuts and _is_uneven(shortcuts["photo_ceiling"], study)
    visible = {
        "length": reads.text,
        "formatting": reads.formatting,
        "photo": reads.photo,
        "photo_ceiling": reads.photo and uneven and "photo" not in shortcuts,
    }
    if not (bounds := cell["intervals"]["balanced_accuracy"]) or bounds[0] <= chance:
        return []
    threshold = chance + (cell["balanced_accuracy"] - chance) * 2 / 3
    return [
        name
        for name, figures in shortcuts.items()
        if visible[name] and figures["interval"][0] > chance and figures["balanced_accuracy"] >= threshold
    ]


def shortcut_warnings(shortcuts: dict[str, Figures], cells: list[Figures]) -> list[str]:
    """Return a warning for each shortcut that may explain some of these cells."""
    warnings = []
    for name, figures in shortcuts.items():
        if features := dict.fromkeys(cell["feature"] for cell in cells if name in cell["shortcuts"]):
            warnings.append(
                f"{_FINDINGS[name]} {figures['balanced_accuracy']:.3f} balanced accuracy on the same splits. "
                f"That is at least two thirds as far above chance as the marked cells of {', '.join(features)}, "
                f"and may explain them. {_ADVICE[name.removesuffix('_ceiling')]}"
            )
    return warnings


def _photo_is_beside_the_point(study: Study, images: np.ndarray) -> bool:
    """Return whether the classes are those of captions. A class that is the photo's own is rightly told from it."""
    some_image_has_two = len(np.unique(images * study.n_classes + study.target.y)) > images.max() + 1
    return study.selection.is_about_writers or (study.selection.has_captions and some_image_has_two)


def _formatting_cues(caption: str) -> tuple[bool, ...]:
    """Return whether it has a first capital, later ones, a final stop, other punctuation, and stray spaces."""
    text = caption.strip()
    return (
        text[:1].isupper(),
        text[1:] != text[1:].lower(),
        text.endswith((".", "!", "?")),
        bool(_PUNCTUATION.search(text[:-1])),
        caption != " ".join(text.split()) or any(gap in text for gap in (" .", " ,", " '")),
    )


def _is_uneven(ceiling: Figures, study: Study) -> bool:
    """Return whether the mix of labels differs enough between images for the photo to be a shortcut."""
    return ceiling["balanced_accuracy"] >= 1 / study.n_classes + UNEVEN_MIX


def _score(study: Study, predict: _Predictor) -> Figures:
    trials = [study.bootstrap.balanced_accuracy(s.test, s.truth, predict(s), study.n_classes) for s in study.splits]
    draws = mean_of_defined(trials)
    return {"balanced_accuracy": estimate(draws), "interval": interval(draws)}


def _tree(cues: np.ndarray) -> _Predictor:
    """Return a small decision tree on each row's ``cues``. It is fitted to the few distinct rows, weighted by count."""
    of_row = pd.DataFrame(cues).groupby(list(range(cues.shape[1]))).ngroup().to_numpy()
    patterns = cues[np.unique(of_row, return_index=True)[1]]

    def predict(split: Split) -> np.ndarray:
        keys, classes, shares = _class_shares(of_row[split.train], split.y[split.train])
        tree = DecisionTreeClassifier(max_leaf_nodes=LEAVES, min_weight_fraction_leaf=0.01, random_state=0)
        # Each row twice gives the same tree, and no warning that there are few rows for so many classes.
        tree.fit(patterns[keys.repeat(2)], classes.repeat(2), shares.repeat(2))
        return tree.predict(patterns)[of_row[split.test]]

    return predict


def _best_possible(keys: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the predictions with the highest balanced accuracy that give one class to all rows with the same key."""
    present, classes, shares = _class_shares(keys, truth)
    order = np.lexsort((-shares, present))
    distinct, first = np.unique(present[order], return_index=True)
    return classes[order][first][np.searchsorted(distinct, keys)]


def _class_shares(keys: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair of a key and a class that occurs, and the share of that class's rows which have that key."""
    totals = np.bincount(codes)
    pairs, counts = np.unique(keys * len(totals) + codes, return_counts=True)
    return pairs // len(totals), pairs % len(totals), counts / totals[pairs % len(totals)]


def _what_it_reads(store: Store, features: list[str]) -> _Reads:
    """Return what any of these features may have read. A derived one has read what its sources did."""
    found = []
    for record in (store.records.get(part) for name in features for part in store.parts(name)):
        if record and record.sources:
            found.append(_what_it_reads(store, list(record.sources)))
        elif record and record.identity:
            normalisation = record.identity.get("normalisation")
            found.append(_Reads(normalisation is not None, normalisation == "none", "image_keys" in record.arrays))
        else:
            found.append(_Reads(True, True, True))
    return _Reads(*map(any, zip(*found, strict=True)))
