"""``Encoder``: a feature as a step of a scikit-learn pipeline."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from embedstore import InputError
from embedstore._recipe import Recipe
from embedstore.job._encoding import as_table
from embedstore.photos._photos import Folders

from .saved._inputs import RowReader


class Encoder(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from texts or photos to a feature's values, as float32 ``(n, n_columns)``.

    It takes a sequence of texts, a sequence of photos, or a DataFrame with the columns that the feature reads.
    It learns nothing from them. ``fit`` only pins the model's revision, which a pickled pipeline then insists on.

    Parameters
    ----------
    feature : str, default "sentence"
        A feature or a join, with any options, as for :func:`embedstore.embed`.
    images : path or list of paths, optional
        The folders of the photos that are given by name.
    device : str, default "auto"
        One device, such as ``"cpu"`` or ``"cuda:0"``.
    normalise : bool, default True
        As in :func:`embedstore.embed`.

    Examples
    --------
    >>> import judges
    >>> from sklearn.pipeline import make_pipeline
    >>> pipeline = make_pipeline(judges.Encoder("ngrams"), judges.NaiveBayes())
    >>> _ = pipeline.fit(["a dog", "a puppy", "a bus", "a tram"], ["pet", "pet", "ride", "ride"])
    >>> pipeline.predict(["a dog"]).tolist()
    ['pet']
    """

    def __init__(
        self, feature: str = "sentence", *, images: Folders = None, device: str = "auto", normalise: bool = True
    ) -> None:
        self.feature, self.images, self.device, self.normalise = feature, images, device, normalise

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Find the feature's models. ``X`` and ``y`` are not read."""
        self.recipe_ = Recipe.named(self.feature, self.normalise)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The feature of each row of ``X``. The models are loaded on the first call, and kept."""
        if isinstance(X, str | bytes | os.PathLike):
            raise InputError("Give the texts or photos in a list, even if there is only one.")
        recipe = self._recipe()
        if getattr(self, "_loaded", (None,))[0] != (recipe, self.device):
            self._loaded = (recipe, self.device), RowReader({"recipe": recipe.to_json()}, self.device)
        if len(recipe.columns) == 1 and getattr(X, "shape", ())[1:] == (1,):  # one column, whatever its name
            X = np.asarray(X, object)[:, 0]
        if recipe.columns == ("image",) and not hasattr(X, "columns"):
            X = pd.DataFrame({"image": pd.Series([os.fspath(x) if isinstance(x, os.PathLike) else x for x in X])})
        rows = self._loaded[1].read(as_table(X), self.images)
        values, done = np.empty((rows.n_rows, recipe.n_columns), np.float32), 0
        for chunk in rows.values(np.arange(rows.n_rows), rows.captions):
            values[done : done + len(chunk)] = np.asarray(chunk).reshape(len(chunk), -1)
            done += len(chunk)
        return values

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each column."""
        return np.array(self._recipe().column_names, object)

    def _recipe(self) -> Recipe:
        return getattr(self, "recipe_", None) or Recipe.named(self.feature, self.normalise)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the loaded models behind."""
        return {name: value for name, value in super().__getstate__().items() if name != "_loaded"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.string, tags.input_tags.two_d_array = False, True, False
        return tags
