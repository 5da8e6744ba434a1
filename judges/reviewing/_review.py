"""``review``, from its arguments to the table and the page of rows to look at."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from embedstore import InputError, LazyFeature, Store
from embedstore._arrays.ranges import whole_number
from embedstore._holding_out import declared_sides, split_column
from embedstore._io.urls import Location
from embedstore.photos._photos import Folders, check_folders, image_folders
from embedstore.similarity._search import query_vectors
from embedstore.similarity._vectors import read_units
from embedstore.store._labelling import labelled_rows
from embedstore.store._locations import PathLike
from embedstore.table._files import stamp
from embedstore.table._where import Where, matching_rows, plain_spelling
from embedstore.table._writing import write_csv

from ..training._arguments import checked_output, open_store
from ..training._recommended import default_feature
from ..training._selection import row_groups
from ..training._target import filled_cells
from ._picking import held_out_probabilities, most_instructive


def review(
    store: Store | PathLike,
    feature: str | None = None,
    *,
    target: str,
    next: int | None = None,
    wrong: int | None = None,
    classes: Sequence[str] | str | None = None,
    where: Where = None,
    split: str | None = None,
    output: PathLike | None = None,
    page: PathLike | None = None,
    images: Folders = None,
    seed: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """List the rows that a person should look at: the best ones to label next, or those whose label seems wrong.

    It changes nothing in the store. Fill in or correct the target's column, and give the table to
    :func:`embedstore.label`.

    Parameters
    ----------
    store : Store or path
    feature : str, optional
        The feature to judge the rows by. The default is the one that :func:`train` would use.
    target : str
        The column of classes. With ``next`` it may be blank, or not exist yet.
    next : int, optional
        The number of unlabelled rows to list: those on which a probe is unsure, and which are unlike each other.
    wrong : int, optional
        The number of labelled rows to list: those whose label is least likely by held-out probabilities.
    classes : list of str, optional
        The classes to offer. While one of them has no labelled row, a feature with a text side (``sentence`` or
        SigLIP's) suggests the class whose name is nearest to each row.
    where : str, list, dict or boolean mask, optional
        List only these rows, as in :func:`evaluate`. The labels of the others are still learned from.
    split : str, optional
        As in :func:`train`. The rows that it holds out are not learned from, nor offered as ``next``.
    output, page : path, optional
        Write the rows as CSV, and as an HTML page on which to pick their classes. An earlier CSV is replaced only if
        the store has all of its labels.
    images : path or list of paths, optional
        Where the page finds the photos.
    seed : int, default 0
        Decides the clusters, the folds, and the sample that is learned from in a large store.
    device : str, default "auto"
        Where the names of the classes are encoded.

    Returns
    -------
    DataFrame
        ``row``, the row's own columns, the target as it stands, and ``suggestion``, in the order in which to look.

    Examples
    --------
    >>> import numpy as np, pandas as pd, embedstore
    >>> store = embedstore.create("s.zarr", pd.DataFrame({"topic": ["cat"] * 19 + ["dog"] * 21}))
    >>> store.add("x", np.repeat([[0.0, 1.0], [1.0, 0.0]], 20, axis=0))
    >>> review(store, "x", target="topic", wrong=1)
       row topic suggestion
    0   19   dog        cat
    """
    if (next is None) == (wrong is None):
        raise InputError("Give one of `next` and `wrong`, with the number of rows to list.")
    n = whole_number("`next`", next, 1) if wrong is None else whole_number("`wrong`", wrong, 1)
    if target in ("row", "suggestion"):
        raise InputError(f"A review has a column '{target}' of its own. Give `target` another name.")
    store, rng = open_store(store), np.random.default_rng(whole_number("`seed`", seed, 0))
    table_path = None if output is None else checked_output(output, [store.path])
    if table_path and table_path.is_file() and _holds_unstored_work(table_path, store):
        raise InputError(
            f"{output} holds labels that the store lacks, or is no review of its rows. Store them with "
            "`embedstore label`, delete the file, or choose another `output`."
        )
    page_path = None if page is None else checked_output(page, [store.path, output], "`page`")
    feature, photos = feature or default_feature(store), check_folders(image_folders(images))
    X, table = store[feature], store.rows
    named = [name.strip() for name in classes.split(",")] if isinstance(classes, str) else [*map(str, classes or ())]
    if next is not None and target not in table:
        table[target] = None
    codes, known = _class_codes(table, target)
    followed = split_column(table.drop(columns=target), split)
    sides = declared_sides(table, followed) if followed else np.zeros(len(table))
    wanted, may_train = matching_rows(table, where), sides == sides.min()

    if next is not None:
        if not len(candidates := np.flatnonzero(wanted & may_train & (codes < 0))):
            raise InputError(f"Each chosen row has a '{target}' already, or `split` holds it out. Try `wrong`.")
        rows, likeliest = most_instructive(X, np.where(may_train, codes, -1), candidates, n, rng)
    else:
        groups = row_groups(table, "image" if "image" in table else None, [store])
        rows, likeliest = _most_doubtful(X, codes, groups, may_train, rng)
        rows, likeliest = rows[wanted[rows]][:n], likeliest[wanted[rows]][:n]
    suggestion = None if likeliest is None else known[likeliest].to_numpy()
    # A name is a stored Boolean or number in any spelling: true is True, and 1 is 1.0.
    stored = {plain_spelling(label): str(label) for label in known if not isinstance(label, str)}
    offered = list(dict.fromkeys([*(stored.get(plain_spelling(n), n) for n in named if n), *map(str, known)]))
    if next is not None and len(offered) > len(known):
        parts = [store.records[part].identity.get("feature") for part in store.parts(feature)]
        if parts in (["sentence"], ["siglip-image"], ["siglip-text"]):  # the features with a text side
            vectors = query_vectors(store, feature, pd.DataFrame({"caption": offered}), device)
            suggestion = np.array(offered, object)[(read_units(X.take(rows)) @ vectors.T).argmax(axis=1)]

    own = table.iloc[rows].drop(columns=["row", "suggestion"], errors="ignore")
    found = own[[*own.columns.drop(target), target]].assign(suggestion=suggestion).reset_index(names="row")
    if table_path:
        write_csv(found, table_path)
    if page_path:
        from ..report._html import write_review_page  # Jinja is slow to import

        write_review_page(found, offered, page_path, photos, str(store.path), table_path)
    return found


def _holds_unstored_work(path: Location, store: Store) -> bool:
    """Return whether replacing a file could lose someone's labels. It could if the file cannot be read as a review."""
    try:
        return bool(stamp(path)[0]) and any(labelled_rows(store, path)[1])
    except InputError:
        return True


def _class_codes(table: pd.DataFrame, target: str) -> tuple[np.ndarray, pd.Index]:
    """Return each row's class as a number, or -1 for a blank, and the classes."""
    cells, codes = filled_cells(table, target), np.full(len(table), -1)
    if cells[:1].map(pd.api.types.is_list_like).any() or cells.nunique() > max(100, len(cells) // 2):
        raise InputError(f"'{target}' does not hold one class for each row. Give `target` a column that does.")
    codes[cells.index], known = pd.factorize(cells, sort=True)
    return codes, known


def _most_doubtful(
    X: LazyFeature, codes: np.ndarray, groups: np.ndarray, may_train: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled rows, from the least likely label up, and their likeliest classes."""
    rows = np.flatnonzero(codes >= 0)
    labelled = X.take(rows), codes[rows], groups[rows], may_train[rows]
    if not len(rows) or not (probabilities := held_out_probabilities(*labelled, rng)).any():
        raise InputError("`wrong` needs two classes with at least two labelled rows each. Label more, with `next`.")
    order = np.argsort(probabilities[np.arange(len(rows)), codes[rows]], kind="stable")
    return rows[order], probabilities.argmax(axis=1)[order]
