"""Shortcuts: what length, formatting or the photo alone would score, and which cells that may explain.

Each shortcut is scored on the same splits as the judges. The photo has two figures: ``photo_ceiling`` is the most that
any rule could score from knowing only the image, and ``photo`` is what naive Bayes scores on a stored image feature.
"""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from embedstore import Store
from embedstore.table._table import as_text
from embedstore.table._where import column_text

from ..classifiers._bayes import NaiveBayes
from ._bootstrap import estimate, interval, mean_of_defined
from ._metrics import Figures, balanced_accuracy
from ._study import Split, Study

_LEAVES = 16
_UNEVEN_MIX = 0.05  # how far above chance the photo's ceiling must be to matter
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


def find_shortcuts(study: Study, cells: list[Figures]) -> tuple[dict[str, Figures], list[str]]:
    """Return the score of each shortcut that the table allows, and a warning for each that may explain some cells.

    It may explain a cell whose feature can see it, if it gets most of the way from chance to the cell's score.
    Its name is then added to that cell's ``shortcuts``.
    """
    table, store, chance = study.selection.table, study.selection.stores[0], 1 / study.n_classes
    found, warnings, ceiling_matters = {}, [], False
    if study.captions is not None:
        spelling, spellings = pd.factorize(as_text(table["caption"]))
        found["length"] = _score_tree(study, study.captions[1])
        found["formatting"] = _score_tree(study, np.fromiter(map(_formatting_cues, spellings), (bool, 5))[spelling])
    images = pd.factorize(column_text(table, "image"))[0] if "image" in table else None
    if images is not None and _photo_is_beside_the_point(study, images):
        found["photo_ceiling"] = _score(study, lambda split: _best_possible(images[split.test], split.truth))
        ceiling_matters = found["photo_ceiling"]["balanced_accuracy"] >= chance + _UNEVEN_MIX
        parts = (part for cell in cells for part in store.parts(cell["feature"]))
        if ceiling_matters and (photo := next((p for p in parts if "length" not in _visible_to(store, p)), None)):
            X, judge, ceiling_matters = study.read(photo), NaiveBayes(), False
            found["photo"] = _score(study, lambda s: judge.fit(X.take(s.train), s.y[s.train]).predict(X.take(s.test)))

    above_chance = [cell for cell in cells if (cell["intervals"]["balanced_accuracy"] or [0])[0] > chance]
    for name, figures in found.items():
        kind, score = name.removesuffix("_ceiling"), figures["balanced_accuracy"]
        if (figures["interval"] or [0])[0] <= chance or (name == "photo_ceiling" and not ceiling_matters):
            continue
        near = [cell for cell in above_chance if score >= chance + (cell["balanced_accuracy"] - chance) * 2 / 3]
        explained = [cell for cell in near if kind in _visible_to(store, cell["feature"])]
        for cell in explained:
            cell["shortcuts"].append(name)
        if features := ", ".join(dict.fromkeys(cell["feature"] for cell in explained)):
            warnings.append(
                f"{_FINDINGS[name]} {score:.3f} balanced accuracy on the same splits. That is at least two thirds "
                f"as far above chance as the marked cells of {features}, and may explain them. {_ADVICE[kind]}"
            )
    return found, warnings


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


def _score(study: Study, predict: Callable[[Split], np.ndarray]) -> Figures:
    """Return the balanced accuracy, with its interval, of a rule that gives the classes of a split's test rows."""
    draws = mean_of_defined(
        [balanced_accuracy(study.resamples.take(s.test), s.truth, predict(s), study.n_classes) for s in study.splits]
    )
    return {"balanced_accuracy": estimate(draws), "interval": interval(draws)}


def _score_tree(study: Study, cues: np.ndarray) -> Figures:
    """Score a small decision tree on each row's ``cues``. It is fitted to the few distinct rows, weighted by count."""
    of_row = pd.DataFrame(cues).groupby(list(range(cues.shape[1]))).ngroup().to_numpy()
    patterns = cues[np.unique(of_row, return_index=True)[1]]

    def predict(split: Split) -> np.ndarray:
        keys, classes, shares = _class_shares(of_row[split.train], split.y[split.train])
        tree = DecisionTreeClassifier(max_leaf_nodes=_LEAVES, min_weight_fraction_leaf=0.01, random_state=0)
        # Each row twice gives the same tree, and no warning that there are few rows for so many classes.
        tree.fit(patterns[keys.repeat(2)], classes.repeat(2), shares.repeat(2))
        return tree.predict(patterns)[of_row[split.test]]

    return _score(study, predict)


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


def _visible_to(store: Store, feature: str) -> set[str]:
    """Return the shortcuts that a feature may have read: those of its sources, or all if its identity is unknown."""
    found: set[str] = set()
    for record in map(store.records.get, store.parts(feature)):
        if record and record.sources:
            found.update(*(_visible_to(store, source) for source in record.sources))
        elif record and record.identity:
            text = record.identity.get("normalisation")
            reads = {"length": text is not None, "formatting": text == "none", "photo": "image_keys" in record.arrays}
            found.update(kind for kind in reads if reads[kind])
        else:
            found.update(_ADVICE)
    return found
