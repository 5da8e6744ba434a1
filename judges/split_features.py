"""What classifiers read on each split of a feature: the feature itself, or its scores under that split's PCA.

A wide feature's Gram matrix serves all splits. It and the scores are kept between runs in a bounded,
disposable cache: whatever goes wrong with that costs only time.
"""

import contextlib
import os
import re
import uuid
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from numpy.typing import DTypeLike

from embedstore import IncrementalPCA, InputError
from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import column_moments, rescaled
from embedstore.pca.gram import gram_matrix, pca_scores
from embedstore.pca.solvers import choose_solver

from .classifiers.rows import WithGram
from .classifiers.scaling import FAR, WIDE, kernel_bytes

_GRAM_WORKSPACE = 256_000_000
_USUAL_COMPONENTS = 100  # always taken from a Gram matrix, so that one cache entry serves every smaller size
_CACHE_BYTES = 4 * 10**9
_CACHE_FORMAT = 2  # raise it when the same key comes to mean other values
# The folder may be one that holds the user's own files, which must never be evicted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(array|partial)")


class SplitFeatures:
    """The feature ``X``, for splits that train on each of ``training_rows`` and for PCAs of up to ``max(sizes)``.

    Making one checks the request and reads next to nothing: the work is done on first use. ``free_memory`` is
    what the Gram matrix leaves of ``memory`` for the classifiers.
    """

    def __init__(
        self,
        name: str,
        X: LazyFeature,
        training_rows: list[np.ndarray],
        n_classes: int,
        sizes: list[int],
        standardize: bool,
        memory: int,
        classifiers_use_gram: bool = True,
    ) -> None:
        self.name, self.X, self._standardize = name, X, standardize
        for part in X._parts():
            next(iter(part.blocks()), None)  # an unfinished feature says so now

        fewest, most = min(map(len, training_rows)), max(map(len, training_rows))
        gram_bytes = 8 * len(X) ** 2
        wanted = X.n_columns > WIDE and (classifiers_use_gram or bool(sizes))
        self._has_gram = wanted and gram_bytes + kernel_bytes(most, X.n_columns, n_classes) <= memory
        self.free_memory = memory - gram_bytes if self._has_gram else memory

        self.n_components, limit = max(sizes, default=0), min(fewest, X.n_columns)
        if self.n_components > limit:
            raise InputError(
                f"`pca={self.n_components}` is too many for '{name}', which has {X.n_columns:,} columns and "
                f"{fewest:,} training rows in its smallest split. Ask for at most {limit:,}."
            )
        self._solver = "shared gram"
        if self._has_gram and not standardize:
            self.n_components = max(self.n_components, min(_USUAL_COMPONENTS, limit))
        elif sizes:
            self._solver = choose_solver("auto", most, X.n_columns, self.n_components, self.free_memory)
        self.scores_are_approximate = self._solver == "randomized"

    def unreduced(self, with_gram: bool) -> LazyFeature:
        """The feature itself, carrying its Gram matrix if that is wanted and there is room for it."""
        return WithGram(self.X, self._gram, np.arange(len(self.X))) if with_gram and self._has_gram else self.X

    def scores(self, train: np.ndarray) -> np.ndarray:
        """Every row's float32 scores ``(n, n_components)`` under the PCA of the rows ``train``."""
        shared = self._solver == "shared gram"

        def compute() -> np.ndarray:
            if shared:
                return pca_scores(self._gram, train, self.n_components)
            pca = IncrementalPCA(
                self.n_components, standardize=self._standardize, solver=self._solver, memory=self.free_memory
            )
            return pca.fit(self.X.take(train)).transform(self.X)

        method = (self._solver, self._standardize, self._workspace if shared else self.free_memory)
        key = ("scores", self.X._fingerprint(), xxhash.xxh3_64_hexdigest(train.tobytes()), method)
        return _cached(key, (len(self.X), self.n_components), np.float32, compute)

    @property
    def _workspace(self) -> int:
        """The bytes for computing the Gram matrix. They set the rounding of its sums, so cache keys hold them."""
        return min(self.free_memory, _GRAM_WORKSPACE)

    @cached_property
    def _gram(self) -> np.ndarray:
        key = ("gram", self.X._fingerprint(), self._workspace)
        return _cached(key, (len(self.X),) * 2, np.float64, self._inner_products)

    def _inner_products(self) -> np.ndarray:
        """The Gram matrix. Rows far from zero are centred first, which changes no split's result but its rounding."""
        gram = gram_matrix(self.X, self._workspace)
        centre = gram.mean()
        if centre <= FAR * (gram.diagonal().mean() - centre):
            return gram
        del gram
        return gram_matrix(rescaled(self.X, column_moments(self.X), standardize=False), self._workspace)


def _cached(
    key: tuple[object, ...], shape: tuple[int, ...], dtype: DTypeLike, compute: Callable[[], np.ndarray]
) -> np.ndarray:
    """The array that ``compute()`` returns, or returned before for ``key``. A key that holds None is never cached."""
    if None in key:
        return np.ascontiguousarray(compute(), dtype)
    folder = Path(os.environ.get("EMBEDSTORE_CACHE") or platformdirs.user_cache_dir("embedstore"))
    described = repr((_CACHE_FORMAT, version("embedstore"), key, shape, np.dtype(dtype).str))
    path = folder / f"{xxhash.xxh3_128_hexdigest(described.encode())}.array"
    array = _read(path, shape, dtype)
    if array is None:
        array = np.ascontiguousarray(compute(), dtype)
        if array.nbytes <= _CACHE_BYTES // 2:
            _write(path, array)
    return array


def _checksum(path: Path, array: np.ndarray) -> bytes:
    digest = xxhash.xxh3_128(path.name.encode())  # so that an entry under another's name fails too
    digest.update(array.data)
    return digest.digest()


def _read(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray | None:
    try:
        with path.open("rb") as file:
            array = np.empty(shape, dtype)
            if file.readinto(array.data) != array.nbytes or file.read(17) != _checksum(path, array):
                return None
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return array


def _write(path: Path, array: np.ndarray) -> None:
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            _evict(path.parent, _CACHE_BYTES - array.nbytes)
            with partial.open("xb") as file:
                file.write(array.data)
                file.write(_checksum(path, array))
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _evict(folder: Path, keep_bytes: int) -> None:
    """Delete the entries used longest ago until the rest fit in ``keep_bytes``."""
    entries = [(path.stat(), path) for path in folder.iterdir() if _ENTRY_NAME.fullmatch(path.name)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        keep_bytes -= status.st_size
        if keep_bytes < 0:
            path.unlink(missing_ok=True)
