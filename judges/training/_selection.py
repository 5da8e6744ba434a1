"""Which rows are judged, their classes, and the groups that must stay on one side of a split."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from embedstore import InputError, Store
from embedstore.photos._names import image_keys
from embedstore.table._columns import SPLIT_SIDES, TRAIN, VALIDATION
from embedstore.text._captions import normalise

from ._splitting import RareClassError

Where = Mapping[str, Any] | Iterable[str] | str | None
Notes = tuple[str, ...]
T = TypeVar("T")


class Selection(NamedTuple):
    """The rows that ``evaluate`` or ``train`` uses. ``codes`` and ``groups`` number their classes and groups from 0.

    A target that is predicted as a number has ``numbers`` and no ``classes``, and all its ``codes`` are 0.
    """

    store: Store
    test_store: Store | None
    target: str
    split_column: str | None
    rows: np.ndarray  # their numbers in their store
    table: pd.DataFrame
    classes: list[str]  # sorted, except that of two, "machine" is the second
    codes: np.ndarray
    groups: np.ndarray
    grouped_by: str
    for_test: np.ndarray | None = None  # which rows a split column or a second store gives for testing
    notes: Notes = ()
    numbers: np.ndarray | None = None

    @property
    def truth(self) -> np.ndarray:
        """What there is to predict for each row: its number, or the code of its class."""
        return self.codes if self.numbers is None else self.numbers

    @property
    def has_captions(self) -> bool:
        """Whether any row has a caption."""
        return "caption" in self.table and bool(self.table["caption"].astype("string").str.len().any())

    @property
    def is_about_writers(self) -> bool:
        """Whether the classes say who wrote a caption, as against what a text or a photo is about."""
        return self.has_captions and (self.target == "source" or bool({"human", "machine"} & set(self.classes)))

    @property
    def sources(self) -> np.ndarray | None:
        """Who or what wrote each row, as text, if the table says."""
        return column_text(self.table, "source") if "source" in self.table else None


def select(
    store: Store,
    target: str,
    group: str | None,
    where: Where,
    split: str | None = None,
    test: Store | None = None,
    numeric: bool = False,
) -> Selection:
    """The rows that meet ``where``: those of ``store``, followed by those of any ``test`` store.

    With ``numeric``, the target is read as a number.
    """
    table, notes = (store.rows, ()) if test is None else _both_tables(store, test, target, group)
    places = np.flatnonzero(_matching(table, where))
    if not len(places):
        raise InputError("No row meets all the conditions of `where` together. Drop or widen one of them.")
    for_test = None if test is None else places >= len(store)
    if split is not None:
        places, for_test, notes = _by_column(table, split, places)
    table, rows = table.iloc[places], np.where(places < len(store), places, places - len(store))
    numbers = _numbers(table, target, rows) if numeric else None
    classes, codes = ([], np.zeros(len(rows), np.intp)) if numeric else _classes(table, target, rows, bool(where))

    if group is None and "image" in table:
        group = "image"
    names = np.full(len(table), "") if group is None else column_text(table, group, "group")
    if group == "image" and test is not None:  # two stores may spell one image's id in two ways
        names = image_keys(names, table.get("image_id"))
    photos = _photo_numbers(store, test) if group == "image" else None
    groups = _groups(table, names, None if photos is None else photos[places])
    grouped_by = group or ("caption" if "caption" in table else "row")
    return Selection(
        store, test, target, split, rows, table, classes, codes, groups, grouped_by, for_test, notes, numbers
    )


def split_or_regress(selection: Selection, split: Callable[[Selection], T], may_regress: bool) -> tuple[Selection, T]:
    """The selection and its ``split``. A target whose values are too rare to be classes may be a number instead."""
    try:
        return selection, split(selection)
    except RareClassError as error:
        if np.isfinite(pd.to_numeric(np.array(selection.classes, object), errors="coerce")).mean() <= 0.5:
            raise
        if not may_regress:
            raise InputError(f"{error} To predict '{selection.target}' as a number, use the judge 'ridge'.") from None
    note = f"'{selection.target}' has values that are too rare to be classes, so it is predicted as a number."
    numbers = _numbers(selection.table, selection.target, selection.rows)
    selection = selection._replace(
        classes=[], codes=np.zeros_like(selection.codes), numbers=numbers, notes=(*selection.notes, note)
    )
    return selection, split(selection)


def normalised_captions(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct normalised captions, and those captions."""
    spelling, spellings = pd.factorize(column_text(table, "caption"))
    numbers, captions = pd.factorize(np.array([*map(normalise, spellings)], object))
    return numbers[spelling], captions


def _both_tables(store: Store, test: Store, target: str, group: str | None) -> tuple[pd.DataFrame, Notes]:
    """The rows of both stores as one table, and a note if their images cannot be matched."""
    tables = [store.rows, test.rows]
    for each, table in zip((store, test), tables, strict=True):
        if missing := [column for column in (target, group) if column is not None and column not in table]:
            raise InputError(f"{each.path} has no column '{missing[0]}', which `test` needs in both stores.")
    # As objects, or else a column of whole numbers that one table lacks would turn into floats.
    both = pd.concat([table.astype(object) for table in tables], ignore_index=True)
    if group is None and not all("image" in table for table in tables):
        return both, ("A store has no column 'image', so images that both describe could not be kept apart.",)
    return both, ()


def _by_column(table: pd.DataFrame, column: str, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, Notes]:
    """The rows to train or test on, which of them to test on, and a note of what became of the validation rows."""
    codes, words = pd.factorize(column_text(table, column, "split")[places])
    if unknown := [f"'{word}'" for word in words if word.lower() not in SPLIT_SIDES]:
        raise InputError(
            f"`split` takes a column of train, restval, val and test, and '{column}' holds {_first_few(unknown)}. "
            f'Correct those rows, or leave them out with `where="{column}=train,test"`.'
        )
    sides = np.array([SPLIT_SIDES[word.lower()] for word in words])[codes]
    if sides.min() > TRAIN or sides.max() == TRAIN:
        raise InputError(
            f"'{column}' holds only {_first_few(list(words))}. `split` needs train rows, and test or val rows."
        )
    tested = sides == sides.max()
    used = tested | (sides == TRAIN)
    notes: Notes = ()
    if sides.max() == VALIDATION:
        notes = (f"'{column}' has no test rows, so its val rows were tested.",)
    elif not used.all():
        notes = (f"The {np.count_nonzero(~used):,} val rows were neither trained on nor tested.",)
    return places[used], tested[used], notes


def _classes(table: pd.DataFrame, target: str, rows: np.ndarray, filtered: bool) -> tuple[list[str], np.ndarray]:
    """The names of the classes, and each row's class number."""
    labels = column_text(table, target, "target")
    if len(blank := rows[labels == ""]):
        raise InputError(
            f"'{target}' is blank in {len(blank):,} of the {len(rows):,} rows (the first is row {blank[0]}). "
            f'Fill it in, or keep only the rows that have a value, with `where="{target}=VALUE,VALUE"`.'
        )
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise InputError(
            f"'{target}' has only one class, '{classes[0]}', in the {len(rows):,} rows chosen, and a judge "
            f"needs two. {'Widen `where`' if filtered else 'Add rows of another'}, or choose another `target`."
        )
    if len(classes) == 2 and classes[0] == "machine":
        classes.reverse()
    return classes, pd.Index(classes).get_indexer(labels)


def _numbers(table: pd.DataFrame, target: str, rows: np.ndarray) -> np.ndarray:
    """Each row's value of a numeric target."""
    texts = column_text(table, target, "target")
    if len(bad := np.flatnonzero(~np.isfinite(pd.to_numeric(texts, errors="coerce").astype(float)))):
        first = f"holds '{texts[bad[0]][:40]}'" if texts[bad[0]] else "is blank"
        raise InputError(
            f"'{target}' is not a number in {len(bad):,} of the {len(rows):,} rows (the first is row {rows[bad[0]]}, "
            f"which {first}). Write numbers like 1234.5, or leave those rows out by another column, with `where`."
        )
    numbers = texts.astype(float)  # exactly, which pandas' quicker parser is not
    if not np.ptp(numbers):
        raise InputError(f"'{target}' is {texts[0]} in all {len(rows):,} rows chosen. Choose another `target`.")
    return numbers


def _photo_numbers(store: Store, test: Store | None) -> np.ndarray | None:
    """A number for each row that copies of one photo share, in one store or across both."""
    if test is None:
        return store.photo_groups()
    first, second = store.photo_digests()(test).photo_digests()
    if first is not None and second is not None and (len(first), len(second)) == (len(store), len(test)):
        return np.unique(np.concatenate([first, second]), axis=0, return_inverse=True)[1]
    own = [np.arange(len(each)) if (keys := each.photo_groups()) is None else keys for each in (store, test)]
    return np.concatenate([own[0], len(store) + own[1]])


def _groups(table: pd.DataFrame, names: np.ndarray, photos: np.ndarray | None) -> np.ndarray:
    """Each row's group, numbered from 0. Where a name is blank, rows go by their normalised caption, if any."""
    groups, blank = pd.factorize(names)[0], np.flatnonzero(names == "")
    if len(blank) and "caption" in table:
        groups[blank] = len(table) + normalised_captions(table.iloc[blank])[0]
    else:
        groups[blank] = len(table) + blank
    if photos is not None:
        # One photo under two names makes them one group.
        named = np.flatnonzero(names != "")
        size = 2 * len(table) + int(photos.max()) + 1
        links = coo_array((np.ones(len(named)), (groups[named], 2 * len(table) + photos[named])), (size, size))
        groups = connected_components(links, directed=False)[1][groups]
    return pd.factorize(groups)[0]


def _matching(table: pd.DataFrame, where: Where) -> np.ndarray:
    """A mask of the rows that meet every condition."""
    chosen = np.ones(len(table), bool)
    for column, wanted in _conditions(table, where):
        values = pd.Series(column_text(table, column, "where"))
        present = set(values.unique())
        for value in wanted:
            if value not in present:
                raise InputError(f"No row has {column}='{value}'. Choose from: {_first_few(sorted(present))}.")
        chosen &= values.isin(wanted).to_numpy()
    return chosen


def _conditions(table: pd.DataFrame, where: Where) -> list[tuple[str, list[str]]]:
    """Each column with the values allowed in it. In ``"a=1,2,b=3"``, a column's name starts a new one."""
    if isinstance(where, Mapping):
        listed = {column: value if pd.api.types.is_list_like(value) else [value] for column, value in where.items()}
        return [(column, [str(value).strip() for value in values]) for column, values in listed.items()]
    conditions: list[tuple[str, list[str]]] = []
    for text in [where] if isinstance(where, str) else where or []:
        column, equals, values = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"The condition '{text}' has no '='. Write it like `where=\"source=human,blip\"`.")
        if "," in values and values in column_text(table, column, "where"):
            conditions.append((column, [values]))
            continue
        conditions.append((column, []))
        for value in values.split(","):
            column, equals, rest = value.partition("=")
            if equals and column.strip() in table:
                conditions.append((column.strip(), [rest.strip()]))
            else:
                conditions[-1][1].append(value.strip())
    return conditions


def column_text(table: pd.DataFrame, column: str, argument: str = "column") -> np.ndarray:
    """A column of any type as stripped text, with "" for a missing value. An error names ``argument``."""
    if column not in table:
        raise InputError(
            f"The store has no column '{column}'. Give `{argument}` one of: {_first_few(list(table.columns))}."
        )
    cells = table[column]
    codes, values = pd.factorize(cells.map(str, na_action="ignore") if cells.dtype == object else cells)  # lists too
    return np.array([*(str(value).strip() for value in values), ""], object)[codes]


def _first_few(values: list[str], most: int = 20) -> str:
    return ", ".join(values[:most]) + (f" and {len(values) - most:,} more" if len(values) > most else "")
