"""A store's human captions, with one vector for each image."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xxhash

from .._arrays.ranges import number_below
from ..errors import InputError
from ..recipe import Recipe
from ..store.store import Store
from ..table.captions import normalise
from ..table.cells import as_text
from ..table.image_ids import image_keys
from ..table.labels import meanings
from .splits import TEST, TRAIN, VALIDATION, split_photos
from .vectors import image_recipe, image_vectors, rows_with_images


@dataclass(frozen=True)
class Corpus:
    """``rows`` has a line for each caption: the store's columns, ``words`` (normalised), ``vector`` and ``side``."""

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
        """The rows that training reads."""
        return self.rows[self.rows["side"] != TEST]

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(self.seen[["image", "words", "side"]].to_csv(index=False).encode())
        digest.update(self.vectors[self.seen["vector"].unique()])
        return digest.hexdigest()


def read_corpus(store: Store, feature: str | None, test_share: float) -> Corpus:
    test_share, rows = number_below("--test-share", test_share, 1), _human_rows(store)
    recipe = image_recipe(store, feature)
    vectors = image_vectors(recipe, store, rows)
    rows["vector"] = pd.factorize(rows["image"])[0]
    rows["side"] = split_photos(rows, _photo_numbers(store, rows), test_share)
    if not np.ptp(vectors, axis=0).any():
        raise InputError(
            f"'{recipe.feature}' is the same for every photo, so it cannot tell them apart. Choose another."
        )
    if (rows["side"] == TEST).any() and any("projection" in part.identity for part in recipe.parts):
        warnings.warn(
            f"'{recipe.feature}' is a stored projection, whose axes may have been fitted on the test photos too. "
            "For a clean test, use the feature that it reduces.",
            stacklevel=2,
        )
    return Corpus(recipe, rows, vectors)


def _photo_numbers(store: Store, rows: pd.DataFrame) -> np.ndarray:
    """Equal for the rows of one photo: by its bytes where an encoder read them, and else by its names."""
    digests = store._digests_so_far()
    # They need not cover the generated captions that were added since.
    if digests is not None and len(digests) > rows.index.max():
        return np.unique(digests[rows.index], axis=0, return_inverse=True)[1]
    return pd.factorize(image_keys(rows["image"], rows.get("image_id")))[0]


def _human_rows(store: Store) -> pd.DataFrame:
    """Where no row is labelled human, those without a label are: adding generated captions leaves them so."""
    rows = rows_with_images(store)
    if "label" in rows:
        human = meanings(rows["label"]) == "human"
        rows = rows[human if human.any() else as_text(rows["label"]).str.strip() == ""]
    rows = rows.assign(words=as_text(rows["caption"]).map(normalise) if "caption" in rows else "")
    if not (worded := rows["words"] != "").any():
        raise InputError(
            f"{store.path} has no human captions to learn from. "
            "Embed a table with the columns image and caption, whose label, if it has one, is 'human'."
        )
    return rows[worded].copy()
