"""What all formats share: the options and limits of reading, a file of text, and the verdicts for rewriting.

When a shard is written again, a record is copied as it is stored, and never by way of a DataFrame. Each format's
rewriter is a generator. What writes stays outside it, so that a full disk is not reported as a broken shard.
"""

import codecs
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ..._errors import InputError, MissingColumnError
from ..._io.urls import Location
from .._columns import CHAT_COLUMNS, OWN_COLUMNS, LabelColumn, role_of, same_name
from .._files import format_suffix
from .._table import Origin, column_argument

# These limits are far above real use. docs/data.md lists them.
CAPTION_CHARACTERS = 1 << 17
LINE_CHARACTERS = 1 << 24
T = TypeVar("T")
# A file's layout is recognised from this many lines.
HEAD_LINES = 20
# Python's objects take ten times the memory of their text, so even a whole table is made in parts.
_RECORDS_AT_ONCE = 50_000
# A zero, as UTF-16 and binary files have, or the stand-in for a byte that could not be decoded.
_NOT_TEXT = re.compile(r"[\0\udc00-\udcff]")


@dataclass(frozen=True)
class ReadOptions:
    """How a file is to be read."""

    # That of text files, if it is not UTF-8.
    encoding: str | None = None
    # The user's names for the image, caption, label and source columns.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The most rows in a piece, for a command that streams.
    chunk_size: int | None = None
    # The roles and the other columns that are needed, or None for all. A reader may leave out the rest.
    only: Collection[str] | None = None
    # Whether the file will be written again, with some of its records.
    for_copying: bool = False
    # Whether a piece may lack one of `columns`, because the caller checks all pieces together.
    may_lack_columns: bool = False
    # For a table that need have no caption or image, a column that it must have, or "" if any will do. Such a table
    # keeps its own names and rows.
    key: str | None = None
    label_column: LabelColumn = "none"
    # The columns of the store that the rows are for, if any.
    stored_columns: Collection[str] = ()

    def needs(self, name: str) -> bool:
        """Return whether a file's column is needed, or may turn out to be."""
        if self.only is None or name in self.only or role_of(name, self.columns) in {*self.only, *self.columns}:
            return True
        return name.lower() in CHAT_COLUMNS or any(same_name(name, other) for other in self.only)


def numbered_batches(items: Iterable[tuple[int, T]], size: int | None) -> Iterator[tuple[np.ndarray, list[T]]]:
    """Group ``(position, item)`` pairs into batches of at most ``size``. Yields their positions and items."""
    source = iter(items)
    while batch := list(islice(source, size or _RECORDS_AT_ONCE)):
        yield np.array([number for number, _ in batch]), [item for _, item in batch]


def no_header_error(name: object, first: str | None) -> MissingColumnError:
    """Return the error for a file that has neither captions nor images. ``first`` is its first line."""
    return MissingColumnError(
        f"{name} has no 'caption' or 'image' column: it {f'starts {first.strip()[:80]!r}' if first else 'is empty'}. "
        f"Name yours with {column_argument('caption')} or {column_argument('image')}, or give it a header such as "
        f"{','.join(OWN_COLUMNS)}."
    )


class TextFile(io.TextIOWrapper):
    """A decoded file that can be read many times, each time from its start. Its errors name the line."""

    def __init__(self, path: Location, binary: BinaryIO, encoding: str | None) -> None:
        self.path, self.suffix = path, format_suffix(path.name)
        encoding = "utf-8-sig" if binary.read(3) == codecs.BOM_UTF8 else encoding or "utf-8"
        try:
            super().__init__(binary, encoding, "surrogateescape", newline="")
        except LookupError:
            raise InputError(f"There is no encoding named '{encoding}'. Try utf-8, cp1252 or utf-16.") from None

    def origin(self, form: str, unit: str = "line", rewrite: Callable[..., Iterable[str]] | None = None) -> Origin:
        """Return the Origin of rows in the format ``form``, which ``rewrite(file, verdicts)`` writes again."""
        return Origin(str(self.path), form, unit, rewrite and partial(_rewrite_text, self.path, self.encoding, rewrite))

    def text(self, most: int = -1) -> str:
        self.seek(0)
        return self._decoded(self.read, most, 1).removeprefix("\ufeff")

    def head(self) -> list[str]:
        return list(islice(self.lines(), HEAD_LINES))

    def lines(self) -> Iterator[str]:
        """Yield each line with its line break."""
        self.seek(0)
        number = 1
        while line := self._decoded(self.readline, LINE_CHARACTERS + 1, number):
            if len(line) > LINE_CHARACTERS:
                raise InputError(
                    f"{self.path}, line {number} is over the limit of {LINE_CHARACTERS:,} characters. "
                    "Check that the file is a table of captions."
                )
            yield (line.removeprefix("\ufeff") if number == 1 else line).removesuffix("\x1a")
            number += 1

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line that is not blank, without its line break."""
        # Files that were joined end to end keep their byte-order marks.
        lines = (line.lstrip("\ufeff").rstrip("\r\n") for line in self.lines())
        return ((number, line) for number, line in enumerate(lines, 1) if line.strip())

    def _decoded(self, read: Callable[[int], str], most: int, line: int) -> str:
        """Return what ``read`` gives from the start of ``line``, or refuse it if it is no text in this encoding."""
        try:
            text = read(most)
            if (text.isascii() and "\0" not in text) or not (fault := _NOT_TEXT.search(text)):
                return text
            line += len(re.findall(r"\r\n?|\n", text[: fault.start()]))
        except UnicodeError:  # UTF-16 and its like have faults that no stand-in can mark
            pass
        raise InputError(
            f"{self.path}, line {line} is not {self.encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
            'its encoding, as in `encoding="cp1252"` for a CSV from Excel, or `encoding="utf-16"`.'
        )


class RecordVerdicts(NamedTuple):
    """For the records at the rising positions ``lines`` of a shard: whether each is kept, and the columns to add."""

    lines: np.ndarray
    kept: np.ndarray
    columns: pa.Table
    # Whether rows are chosen by their verdicts. Only then is a format written that has no place for one.
    is_filtered: bool
    # Whether a record is kept that is not listed, because it has no caption.
    keeps_unlisted: bool
    # None if the shard has no rows.
    origin: Origin | None

    def by_record(self) -> "RecordVerdicts":
        """Return one verdict for a record with several captions: of one that is not kept, or else the highest."""
        if (np.diff(self.lines) > 0).all():
            return self
        scores = [column for column in self.columns.columns if pa.types.is_floating(column.type)][-1]
        order = np.lexsort((-scores.to_numpy(), self.kept, self.lines))
        rows = order[np.unique(self.lines[order], return_index=True)[1]]
        return self._replace(lines=self.lines[rows], kept=self.kept[rows], columns=self.columns.take(rows))

    def select(self, records: Iterable[tuple[int, T]]) -> Iterator[tuple[T, dict[str, Any]]]:
        """Yield those of ``(position, record)`` that are kept, each with its new cells. An unlisted one has none."""
        rows = (row for batch in self.columns.to_batches(1 << 16) for row in batch.to_pylist())
        listed = zip(self.lines, self.kept, rows, strict=True)
        line, kept, cells = next(listed)
        for position, record in records:
            if position == line:
                if kept:
                    yield record, cells
                line, kept, cells = next(listed, (0, False, {}))
            elif self.keeps_unlisted:
                yield record, {}

    def refusal(self, fault: str = "cannot be written again as a shard. Instead") -> InputError:
        """Return the error for a shard that cannot be written with these verdicts."""
        return InputError(f"{self.origin} {fault} give `output` a name that ends in .csv or .parquet.")


def unclashed(names: Sequence[str], added: Sequence[str]) -> list[str]:
    """Return a table's column names, with ``input_`` before any that is among those to be ``added``."""
    renamed = list(names)
    for number, name in enumerate(names):
        while name in added or (name != names[number] and name in renamed):
            name = f"input_{name}"
        renamed[number] = name
    return renamed


def _rewrite_text(
    path: Location, encoding: str, rewrite: Callable[..., Iterable[str]], binary: BinaryIO, verdicts: RecordVerdicts
) -> Iterator[bytes]:
    with TextFile(path, binary, encoding) as file:
        yield from codecs.iterencode(rewrite(file, verdicts), encoding)
