"""What the readers of all formats share: their options, the limits on input, and a file of text."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, starmap
from typing import BinaryIO, TypeVar

import chardet
import numpy as np
import pandas as pd

from ..._errors import InputError
from ..._io.urls import Location
from .._columns import CHAT_COLUMNS, OWN_COLUMNS, role_of, same_name
from .._files import format_suffix
from .._table import Origin, Piece, column_argument

# These limits are far above real use. docs/data.md lists them.
CAPTION_CHARACTERS = 1 << 17
LINE_CHARACTERS = 1 << 24
T = TypeVar("T")
# A file's layout is recognised from this many lines.
HEAD_LINES = 20
CSV = "CSV"
PLAIN_LINES = "one caption to a line"
_SAMPLE_BYTES = 1 << 23
_RECORDS_AT_ONCE = 50_000
# Where a longer file's parts differ in their columns, they are stacked as shards are.
_MOST_PARTS_READ_AGAIN = 10
# Short files fit many code pages. Only those in which captions are commonly saved may be guessed.
_GUESSED = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ADVICE = 'Save it as UTF-8 text, or name its encoding, as in `encoding="cp1252"`.'


@dataclass(frozen=True)
class ReadOptions:
    """How a file is to be read."""

    encoding: str | None
    # The user's names for the image, caption, label and source columns.
    columns: Mapping[str, str]
    # The most rows in a piece, where the format can be read in parts.
    chunk_size: int | None = None
    # The roles and the other columns that are needed, or None for all. A reader may leave out the rest.
    only: frozenset[str] | None = None
    # Whether the file will be written again, with some of its records.
    for_copying: bool = False
    # Whether JSON's escape for half a character is read as U+FFFD. Rows that will be stored are refused for it.
    replace_halves: bool = False

    def needs(self, name: str) -> bool:
        """Return whether a file's column is needed, or may turn out to be."""
        if self.only is None or name in self.only or role_of(name, self.columns) in {*self.only, *self.columns}:
            return True
        return name.lower() in CHAT_COLUMNS or any(same_name(name, other) for other in self.only)

    def needs_more_than(self, *roles: str) -> bool:
        return self.only is None or not self.only <= set(roles)


def numbered_batches(items: Iterable[tuple[int, T]], size: int | None) -> Iterator[tuple[np.ndarray, list[T]]]:
    """Group ``(position, item)`` pairs into batches of ``size``, or into one. Yields their positions and items."""
    source = iter(items)
    while batch := list(islice(source, size)):
        yield np.array([number for number, _ in batch]), [item for _, item in batch]


def read_records(
    records: Callable[[], Iterable[tuple[int, T]]], to_piece: Callable[[np.ndarray, list[T]], Piece], size: int | None
) -> Iterator[Piece]:
    """Yield a file's numbered ``records()`` as pieces of ``size`` rows, or else as one piece.

    That one is made in parts too, because Python's objects take ten times the memory of their text.
    """
    if size:
        yield from starmap(to_piece, numbered_batches(records(), size))
    elif len(pieces := list(starmap(to_piece, numbered_batches(records(), _RECORDS_AT_ONCE)))) < 2:
        yield from pieces
    elif all(piece.rows.dtypes.equals(pieces[0].rows.dtypes) for piece in pieces):
        rows = pd.concat([piece.rows for piece in pieces], ignore_index=True)
        yield pieces[0]._replace(rows=rows, lines=np.concatenate([piece.lines for piece in pieces]))
    elif len(pieces) > _MOST_PARTS_READ_AGAIN:
        yield from pieces
    else:
        # A column's type depends on all of its cells.
        yield from starmap(to_piece, numbered_batches(records(), None))


def no_header_error(name: object, first: str | None) -> InputError:
    """Return the error for a file that has neither captions nor images. ``first`` is its first line."""
    return InputError(
        f"{name} has no 'caption' or 'image' column: it {f'starts {first.strip()[:80]!r}' if first else 'is empty'}. "
        f"Name yours with {column_argument('caption')} or {column_argument('image')}, or give it a header such as "
        f"{','.join(OWN_COLUMNS)}."
    )


class TextFile:
    """A decoded file that can be read many times, each time from its start. Its errors name the line."""

    def __init__(self, path: Location, binary: BinaryIO, encoding: str | None) -> None:
        self.path, self.suffix, self._line = path, format_suffix(path.name), 1
        self.encoding = encoding or _detect_encoding(binary.read(_SAMPLE_BYTES))
        try:
            self._file = io.TextIOWrapper(binary, self.encoding, newline="")
        except LookupError:
            raise InputError(f"There is no encoding named '{encoding}'. Try utf-8, cp1252 or utf-16.") from None

    def close(self) -> None:
        self._file.close()

    def origin(self, form: str, unit: str = "line") -> Origin:
        """Return the Origin of rows in the format ``form``, with the encoding noted unless it is UTF-8."""
        usual = self.encoding.lower().startswith(("utf-8", "utf8"))
        return Origin(str(self.path), form if usual else f"{form} in {self.encoding}", unit, self.encoding)

    def read(self, most: int = -1) -> str:
        with self._from_start():
            return self._file.read(most).removeprefix("\ufeff")

    def head(self) -> list[str]:
        return list(islice(self.lines(), HEAD_LINES))

    def lines(self) -> Iterator[str]:
        """Yield each line with its line break."""
        with self._from_start():
            while line := self._file.readline(LINE_CHARACTERS + 1):
                if "\0" in line:
                    raise InputError(
                        f"{self.path}, line {self._line} holds a zero byte: it is not {self.encoding} text. {_ADVICE}"
                    )
                if len(line) > LINE_CHARACTERS:
                    raise InputError(
                        f"{self.path}, line {self._line} is over the limit of {LINE_CHARACTERS:,} characters. "
                        "Check that the file is a table of captions."
                    )
                yield (line.removeprefix("\ufeff") if self._line == 1 else line).removesuffix("\x1a")
                self._line += 1

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line that is not blank, without its line break."""
        # Files that were joined end to end keep their byte-order marks.
        lines = (line.lstrip("\ufeff").rstrip("\r\n") for line in self.lines())
        return ((number, line) for number, line in enumerate(lines, 1) if line.strip())

    @contextmanager
    def _from_start(self) -> Iterator[None]:
        self._file.seek(0)
        self._line = 1
        try:
            yield
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                self._line += error.object.count(b"\n", 0, error.start)
            raise InputError(f"{self.path}, line {self._line} is not {self.encoding} text. {_ADVICE}") from None


def _detect_encoding(sample: bytes) -> str:
    name = chardet.detect(sample, max_bytes=len(sample) or 1, include_encodings=_GUESSED)["encoding"]
    return name if name and name != "ascii" else "utf-8"
