"""What one cell makes of one split's test rows, and the key under which the cache keeps that between runs."""

import io
import pickle
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import sklearn
import xxhash

from ..training._splitting import Split
from ..training._target import Target, Task

_MOST_DOUBLES = 64  # in a row of scores; more classes get single precision, which halves their memory
_VERSIONED_PACKAGES = ("judges", "sklearn", "numpy", "builtins")


class Cell(NamedTuple):
    """One line of the results: a feature, a number of PCA components or None, and a judge's name."""

    feature: str
    pca: int | None
    judge: str

    def __str__(self) -> str:
        return f"{self.feature}, pca {self.pca or 'none'}, {self.judge}"


class Outcome(NamedTuple):
    """What one cell's judge made of the test rows of one split. ``scores`` are its decision function.

    ``probabilities``, if there are any, are of the second of two classes, or else of the class predicted.
    Only they are ever calibrated: ``predicted`` is the classifier's own verdict. Of a numeric target, both
    ``predicted`` and ``scores`` are the numbers predicted.
    """

    cell: Cell
    split: Split
    predicted: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None
    approximate: bool
    converged: bool

    @classmethod
    def of(cls, cell: Cell, split: Split, records: np.ndarray) -> "Outcome":
        """The outcome that an array of ``record_type`` holds."""
        probabilities = None if np.isnan(records["probability"][0]) else records["probability"]
        flags = bool(records["approximate"][0]), bool(records["converged"][0])
        return cls(cell, split, records["predicted"], records["scores"], probabilities, *flags)


def record_type(target: Target) -> np.dtype:
    """The type of one test row's part in an outcome, so that a whole outcome is one array."""
    width = () if target.is_binary or target.task is Task.NUMBER else (len(target.classes),)
    fields = [
        ("predicted", target.y.dtype, target.y.shape[1:]),
        ("scores", np.float32 if len(target.classes) > _MOST_DOUBLES else np.float64, width),
        ("probability", np.float64),
        ("approximate", bool),
        ("converged", bool),
    ]
    return np.dtype(fields, align=True)


def digest(*values: object) -> str | None:
    """A digest of estimators, arrays and plain values. None if they hold a user's own code, which may change unseen."""
    pickler = _OwnCodeFinder(pickled := io.BytesIO())
    pickler.fast = True  # so that equal values give equal bytes, whether or not they are one object
    pickler.dump((sklearn.__version__, values))
    return None if pickler.found else xxhash.xxh3_128_hexdigest(pickled.getvalue())


class _OwnCodeFinder(pickle.Pickler):
    found = False

    def reducer_override(self, value: Any) -> Any:
        code = value if isinstance(value, type | FunctionType) else type(value)
        if code.__module__.partition(".")[0] in _VERSIONED_PACKAGES:
            return NotImplemented
        self.found = True
        return str, ()
