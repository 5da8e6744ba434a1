"""What a captioner learns from: a store's human captions, one vector for each image, and a vocabulary.

Each photo is on one of three sides: it trains, validates or tests.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xxhash

from .._arrays.ranges import number_below
from .._errors import InputError, warn
from .._holding_out import declared_sides, group_sides, photo_numbers, split_column
from .._recipe import Recipe
from ..store._store import Store
from ..table._columns import TEST, TRAIN, VALIDATION, label_meanings
from ..table._table import as_text
from ..text._captions import normalise

_PREFERRED_FEATURE = "siglip-image"
_CHOOSE_ANOTHER = f"Name an image feature as `feature`, or embed the photos with one, such as {_PREFERRED_FEATURE}."
VALIDATION_SHARE, MAX_VALIDATION_PHOTOS = 0.1, 5000
START, END, UNKNOWN = range(3)
_MARKS = ("<start>", "<end>", "<unknown>")


@dataclass(frozen=True)
class Corpus:
    """A store's human captions, and the vectors of their images.

    ``rows`` has a row for each caption. Beside the store's columns it has ``words``, the normalised caption;
    ``vector``, the number of its image's row in ``vectors``; and ``side``, which is TRAIN, VALIDATION or TEST.
    """

    recipe: Recipe
    rows: pd.DataFrame
    vectors: np.ndarray

    def side(self, side: int) -> pd.DataFrame:
        return self.rows[self.rows["side"] == side]

    @property
    def photo_counts(self) -> dict[str, int]:
        sides = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
        return {name: self.side(side)["image"].nunique() for name, side in sides.items()}

    @cached_property
    def seen(self) -> pd.DataFrame:
        """The rows that training reads, which are all but the test rows."""
        return self.rows[self.rows["side"] != TEST]

    @cached_property
    def digest(self) -> str:
        """A checksum of all that training reads, by which a resumed run knows that its data is the same."""
        digest = xxhash.xxh3_128(self.seen[["image", "words", "side"]].to_csv(index=False).encode())
        digest.update(self.vectors[self.seen["vector"].unique()])
        return digest.hexdigest()


def read_corpus(store: Store, feature: str | None, test_share: float, split: str | None = None) -> Corpus:
    """Read a store's human captions and image vectors, and split them by photo."""
    test_share, rows = number_below("`test_share`", test_share, 1), _human_rows(store)
    recipe = _image_recipe(store, feature)
    vectors = image_vectors(recipe, store, rows)
    rows["vector"] = pd.factorize(rows["image"])[0]
    rows["side"] = split_photos(rows, photo_numbers(rows, [store]), test_share, split)
    if not np.ptp(vectors, axis=0).any():
        raise InputError(f"'{recipe.feature}' is the same for every photo. Choose one that tells them apart.")
    if (rows["side"] == TEST).any() and any("projection" in part.identity for part in recipe.parts):
        warn(
            f"'{recipe.feature}' is a stored projection, whose axes may have been fitted on the test photos too. "
            "For a clean test, use the feature that it reduces."
        )
    return Corpus(recipe, rows, vectors)


def _human_rows(store: Store) -> pd.DataFrame:
    """Return the rows with a human caption, with its normalised form in ``words``.

    If no row is labelled human, those without a label are taken: a store has such rows once generated ones are added.
    """
    rows = rows_with_images(store)
    if "label" in rows:
        human = label_meanings(rows["label"]) == "human"
        rows = rows[human if human.any() else as_text(rows["label"]).str.strip() == ""]
    rows = rows.assign(words=as_text(rows["caption"]).map(normalise) if "caption" in rows else "")
    if not (worded := rows["words"] != "").any():
        raise InputError(
            f"{store.path} has no human captions to learn from. "
            "Embed a table with the columns image and caption, whose label, if it has one, is 'human'."
        )
    return rows[worded].copy()


def rows_with_images(store: Store) -> pd.DataFrame:
    """Return a store's rows that name an image, indexed by their numbers in the store."""
    rows = store.rows
    rows["image"] = as_text(rows["image"]) if "image" in rows else ""
    if not (named := rows["image"] != "").any():
        raise InputError(f"{store.path} names no images. Embed a table that has an 'image' column.")
    return rows[named]


def _image_recipe(store: Store, feature: str | None) -> Recipe:
    """Return the recipe of ``feature``, or of the default one, after checking that it is one vector for an image."""
    if feature is None:
        usable = [n for n in store.features if Recipe.of(store, n).columns == ("image",) and store[n].ndim == 2]
        if not usable:
            present = ", ".join(store.features) or "none"
            raise InputError(f"{store.path} has no encoded image vectors. It has: {present}. {_CHOOSE_ANOTHER}")
        feature = _PREFERRED_FEATURE if _PREFERRED_FEATURE in usable else usable[0]
    recipe = Recipe.of(store, feature)
    if "caption" in recipe.columns:
        raise InputError(f"'{feature}' is computed from the caption, which a captioner has to write. {_CHOOSE_ANOTHER}")
    for side in recipe.sides:
        if len(shape := store[side].shape[1:]) != 1:
            raise InputError(f"'{side}' has rows of shape {shape}, not one vector. {_CHOOSE_ANOTHER}")
    return recipe


def image_vectors(recipe: Recipe, store: Store, rows: pd.DataFrame) -> np.ndarray:
    """Return a float32 vector for each distinct image of these rows, in order of first appearance."""
    X, images = recipe.read(store).take(rows.index.to_numpy()), pd.factorize(rows["image"])[0]
    vectors = np.asarray(X.take(np.unique(images, return_index=True)[1]), np.float32)
    if not recipe.encodable:
        # Nothing is known of where it came from, and a vector made from the caption would give the answer away.
        tolerance = 1e-3 * np.abs(vectors).max()
        for block in X.blocks():
            gaps = np.abs(block.values - vectors[images[block.rows], block.columns]).max(axis=1)
            if len(differing := block.rows[gaps > tolerance]):
                raise InputError(
                    f"'{recipe.feature}' differs between the rows of image '{rows['image'].iloc[differing[0]]}', "
                    f"so it is not an image vector. {_CHOOSE_ANOTHER}"
                )
    return vectors


def split_photos(rows: pd.DataFrame, photos: np.ndarray, test_share: float, split: str | None = None) -> np.ndarray:
    """Return each row's side. ``photos`` has a number for each row, which copies of one photo share.

    The ``split`` column is followed. A side that it does not name is taken from the training photos.
    """
    first_names = rows["image"].groupby(photos).transform("min").to_numpy(object)
    names, photos = np.unique(first_names, return_inverse=True)
    declared = declared_sides(rows, column) if (column := split_column(rows, split)) else np.full(len(rows), TRAIN)
    sides = group_sides(declared, photos)
    if len(moved := names[photos[sides[photos] != declared]]):
        warn(f"The split column puts {len(set(moved)):,} photos, such as '{moved[0]}', on two sides. Each is held out.")
    if TEST not in sides and test_share:
        sides[np.flatnonzero(sides == TRAIN)[::-1][: max(1, round(test_share * len(names)))]] = TEST
    if VALIDATION not in sides:
        # By a hash, since names are often sorted by subject. Every seed stops on the same photos.
        free = sorted(np.flatnonzero(sides == TRAIN), key=lambda p: xxhash.xxh3_64_intdigest(names[p].encode()))
        sides[free[: min(MAX_VALIDATION_PHOTOS, math.ceil(VALIDATION_SHARE * len(free)))]] = VALIDATION
    if TRAIN not in sides:
        raise InputError(
            f"Of the {len(names):,} photos with human captions, {np.sum(sides == TEST):,} test and "
            f"{np.sum(sides == VALIDATION):,} validate, which leaves none to train on. "
            "Add photos, lower `test_share`, or correct the split column."
        )
    return sides[photos]


class Vocabulary:
    """Turns normalised captions into word numbers and back. ``words`` are numbered after START, END and UNKNOWN."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._spellings = [*_MARKS, *words]
        self._ids = {word: number for number, word in enumerate(words, len(_MARKS))}

    @classmethod
    def of(cls, captions: Iterable[str], min_count: int) -> Self:
        """Return the vocabulary of the words that occur at least ``min_count`` times, the commonest first."""
        counts = Counter(word for caption in captions for word in caption.split())
        words = sorted((word for word in counts if counts[word] >= min_count), key=lambda word: (-counts[word], word))
        if not words:
            raise InputError(f"No word occurs {min_count} times in the training captions. Lower `min_count`.")
        return cls(words)

    def __len__(self) -> int:
        return len(self._spellings)

    def encode(self, caption: str) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in caption.split()]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the words before the first end mark, as a caption."""
        return " ".join(self._spellings[number] for number in ids[: [*ids, END].index(END)])
