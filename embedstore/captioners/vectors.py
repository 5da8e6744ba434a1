"""Image vectors out of a store, refusing features that are something else."""

import numpy as np
import pandas as pd

from ..errors import InputError
from ..recipe import Recipe
from ..store.store import Store
from ..table.cells import as_text

PREFERRED = "siglip-image"
_CURE = f"Choose an image feature with -f, or store one with `embedstore embed ... --images DIR -f {PREFERRED}`."


def rows_with_images(store: Store) -> pd.DataFrame:
    """The index holds their numbers in the store."""
    rows = store.rows
    rows["image"] = as_text(rows["image"]) if "image" in rows else ""
    if not (named := rows["image"] != "").any():
        raise InputError(f"{store.path} names no images. Embed a table that has an 'image' column.")
    return rows[named]


def image_recipe(store: Store, feature: str | None) -> Recipe:
    if feature is None:
        fitting = [name for name in store.features if Recipe.of(store, name).columns == ("image",)]
        fitting = [name for name in fitting if store[name].ndim == 2]
        if not fitting:
            raise InputError(
                f"{store.path} has no encoded image vectors. It has: {', '.join(store.features) or 'none'}. {_CURE}"
            )
        feature = PREFERRED if PREFERRED in fitting else fitting[0]
    recipe = Recipe.of(store, feature)
    if "caption" in recipe.columns:
        raise InputError(f"'{feature}' is computed from the caption, which a captioner has to write. {_CURE}")
    for part in recipe.parts:
        if len(part.shape) != 1:
            raise InputError(f"'{part.name}' has rows of shape {tuple(part.shape)}, not one vector. {_CURE}")
    return recipe


def image_vectors(recipe: Recipe, store: Store, rows: pd.DataFrame) -> np.ndarray:
    """float32, one for each of these rows' images, in order of first appearance."""
    X, images = recipe.read(store).take(rows.index.to_numpy()), pd.factorize(rows["image"])[0]
    vectors = np.asarray(X.take(np.unique(images, return_index=True)[1]), np.float32)
    if not recipe.encodable:
        # Nothing is known of where it came from, and a vector made from the caption would give the answer away.
        tolerance = 1e-3 * np.abs(vectors).max()
        for block in X.blocks():
            gaps = np.abs(block.values - vectors[images[block.rows], block.columns]).max(axis=1)
            if len(odd := block.rows[gaps > tolerance]):
                raise InputError(
                    f"'{recipe.feature}' differs between the rows of image '{rows['image'].iloc[odd[0]]}', "
                    f"so it is not an image vector. {_CURE}"
                )
    return vectors
