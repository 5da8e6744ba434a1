"""The ``reduce`` command: PCA of a stored feature, kept in the same store."""

from collections.abc import Iterable

import numpy as np
from tqdm import tqdm

from .._arrays.lazy import LazyFeature, Spool, Stack, as_lazy, row_chunks
from .._arrays.moments import column_moments
from .._arrays.ranges import parse_size, whole_number
from .._errors import InputError
from .._names import canonical
from ..store._derived import add_reduction, add_token_reduction, current_details
from ..store._locations import PathLike
from ..store._store import Store
from ..store._store import open as open_store
from ._estimator import IncrementalPCA
from ._solvers import check_components, choose_solver, gram_scores, variance_ratio
from ._tokens import fit_tokens, project_tokens, real_tokens


def reduce(
    store: Store | PathLike,
    feature: str,
    dims: int | Iterable[int] = (10, 50, 100),
    *,
    token_dims: int | None = None,
    standardize: bool = False,
    memory: int | str = "1GB",
    progress: bool = True,
) -> list[str]:
    """Store the PCA scores of all rows of a feature as float32 ``NAME@10`` and so on, and return those names.

    A reduction that is stored already, up to date and made with the same settings is left as it is.

    Parameters
    ----------
    store : Store or path
        The store that holds the feature, and receives the scores.
    feature : str
        The feature to reduce. Its rows are flattened.
    dims : int or iterable of int, default (10, 50, 100)
        The numbers of components. Each gives a feature of shape ``(n_rows, size)``, and one fit gives them all.
    token_dims : int, optional
        First project each token of a sequence to this many values. With 20, they are stored as ``NAME@tokens20``,
        which comes first in the returned names, and the scores are those of that feature.
    standardize : bool, default False
        Whether to divide each column by its standard deviation. It does not apply to the tokens' projection.
    memory : int or str, default "1GB"
        The working memory, in bytes or as ``"500MB"``, whatever the size of the store.
    progress : bool, default True
        Whether to say on standard error that it is at work, and count the blocks of tokens.

    Returns
    -------
    list of str
        The names under which the store holds the reductions.

    Examples
    --------
    >>> import embedstore, numpy as np, pandas as pd
    >>> store = embedstore.create("example.zarr", pd.DataFrame({"id": range(50)}))
    >>> _ = store.add("vectors", np.random.default_rng(0).normal(size=(50, 8)))
    >>> embedstore.reduce(store, "vectors", dims=[2, 5], progress=False)
    ['vectors@2', 'vectors@5']
    >>> store["vectors@5"].shape
    (50, 5)
    """
    listed = dims if isinstance(dims, Iterable) else [dims]
    sizes = list(dict.fromkeys(whole_number("Each of `dims`", size, 1) for size in listed))
    token_dims = None if token_dims is None else whole_number("`token_dims`", token_dims, 1)
    if not sizes and not token_dims:
        raise InputError("There is nothing to reduce to. Give at least one size, such as `dims=100`.")
    name, budget = canonical(feature), parse_size(memory)
    source = f"{name}@tokens{token_dims}" if token_dims else name
    settings = {"method": "two-stage pca" if token_dims else "pca", "standardize": bool(standardize), "source": source}
    if not isinstance(store, Store):
        store = open_store(store, "r+")

    with store.writing():
        # Without its source, a stale or unfinished token feature says what is wrong when it is read.
        can_redo = name in store or source not in store.features
        redo_tokens = bool(token_dims) and current_details(store, source) is None and can_redo
        X = store[name if redo_tokens else source]
        if X.dtype.kind == "c":
            raise InputError(f"'{name}' holds {X.dtype}, and PCA needs real numbers. Store it as such.")
        width = X.n_columns
        if token_dims and redo_tokens:
            _check_replaceable(store, source)
            if X.ndim < 3:
                raise InputError(f"'{name}' has shape {X.shape}, so it has no tokens. Leave out `token_dims`.")
            if token_dims > (most := X.shape[-1]):
                raise InputError(f"Tokens of width {most} cannot give {token_dims} components. Ask for 1 to {most}.")
            width = width // most * token_dims

        todo = []
        for size in sizes:
            check_components(size, len(store), width)
            _check_replaceable(store, f"{name}@{size}")
            old = current_details(store, f"{name}@{size}")
            current = not redo_tokens and old is not None and settings.items() <= old.items()
            rough = old is not None and old.get("solver") == "randomized"  # there may now be room for the exact answer
            if not current or (rough and choose_solver("auto", len(store), width, size, budget) != "randomized"):
                todo.append(size)
        solver = choose_solver("auto", len(store), width, max(todo), budget) if todo else ""

        with tqdm(desc=f"{source}: PCA", unit=" blocks", disable=not progress, leave=False) as bar:
            if token_dims and redo_tokens:
                _store_tokens(store, name, source, token_dims, bar)
            if todo:
                scores, ratio = _scores(store[source], todo, solver, standardize, budget)
        for size in todo:
            found = {"solver": solver, "explained_variance": float(ratio[:size].sum())}
            add_reduction(store, f"{name}@{size}", scores[size], source=source, details=settings | found)
    names = [f"{name}@{size}" for size in sizes]
    return [source, *names] if token_dims else names


def _check_replaceable(store: Store, name: str) -> None:
    """Raise InputError if ``name`` is an array that the user added, which could not be made again."""
    if name in store.features and not store.records[name].sources:
        raise InputError(
            f"{store.path} has a '{name}' that reduce did not make, and would not be able to make again. "
            "Remove it first (`embedstore remove`), or choose another size."
        )


def _store_tokens(store: Store, name: str, target: str, token_dims: int, bar: tqdm) -> None:
    """Fit one projection to all the tokens of the feature ``name``, and store them projected as ``target``."""

    def counted(values: np.ndarray) -> np.ndarray:
        bar.update()
        return values

    projection = fit_tokens(map(counted, real_tokens(store[name])), token_dims)
    explained = float(projection.explained_variance_ratio.sum())
    add_token_reduction(
        store,
        target,
        source=name,
        transform=lambda values: project_tokens(counted(values), projection),
        width=token_dims,
        dtype=np.float16 if store[name].dtype == np.float16 else np.float32,
        details={"method": "token pca", "source": name, "explained_variance": explained},
        arrays={"mean": projection.mean, "components": projection.components},
    )


def _scores(
    X: LazyFeature, sizes: list[int], solver: str, standardize: bool, memory: int
) -> tuple[dict[int, LazyFeature], np.ndarray]:
    """Return float32 scores for each size from one fit, and each component's share of the variance."""
    k, spool = max(sizes), Spool()  # with millions of rows, even the scores outgrow the memory
    if solver == "gram" and 8 * k * X.n_columns > memory // 2:  # the components would be too large to keep
        moments = column_moments(X)
        scores = gram_scores(X, moments, k, standardize, memory)
        ratio = variance_ratio(np.square(scores).sum(axis=0), moments, len(X), standardize)
        spool.add(scores.astype(np.float32))
    else:
        pca = IncrementalPCA(k, standardize=standardize, solver=solver, memory=memory).fit(X)
        ratio = pca.explained_variance_ratio_
        for _, chunk in row_chunks(X, memory // (64 * k)):
            spool.add(pca.transform(chunk).astype(np.float32))
    return {size: Stack([as_lazy(batch[:, :size]) for batch in spool.batches()]) for size in sizes}, ratio
