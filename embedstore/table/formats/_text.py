"""Telling the layout of a text file, and reading those with a caption on each line, such as Flickr's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import pandas as pd

from ..._errors import InputError
from ...photos._names import PHOTO_SUFFIX, is_id
from .._columns import OWN_COLUMNS, role_of
from .._table import Piece, column_argument
from ._base import ReadOptions, RecordVerdicts, TextFile, no_header_error, numbered_batches
from ._json import read_json
from ._spreadsheets import SEPARATORS, Header, delimited_header, kept_text, read_delimited, split_line

_PHOTO = rf"(?i:https?://\S+|[^\t]*[^\t ]{PHOTO_SUFFIX})"
# A word with a digit in it. Before a tab, that is an id.
_ID = r'(?=[^\s,;]*\d)[^\s,;"]+'
# Before a space it takes more, because captions start with "2", "1950s", "4x4", "10000" and "1920x1080".
_CERTAIN_ID = (
    rf"(?:[^\s,;]+{PHOTO_SUFFIX}"  # 7.jpg
    r"|(?=[\w/-]*(?:\d{3}|_\d))[\w/-]{0,99}(?:_|(?<=[a-z])/)[\w-]*"  # 1001_aa11 and train/0001
    r"|0\d{3,}|\d{5,}(?<!000)|[A-Za-z]{2,}-?\d{5,}"  # 0042, 391895 and video10001
    r"|(?=[a-f-]*\d)(?=[\d-]*[a-f])[\da-f-]{10,})"  # a hash or a UUID
)
_KAGGLE_HEADER = re.compile(r"image_name\| ?comment_number\| ?comment\s*", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
# A caption may start with a bracket too, as ["Untitled"] by a student does.
_JSON_START = re.compile(r'\s*(\{\s*"|\[(?!\[?"?[^"\n]*"?\]+ +\w)\s*[\[{"])')
# A file with one of these suffixes is never plain captions, so a header that is not understood is reported.
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".xls", ".xlsx", ".html", ".htm", ".xml")
# A cell that is no tag and no phrase: a number, an id, a photo or a label.
_TABLE_CELL = re.compile(rf"\s*(?:[-+.\d]+|{_PHOTO}|{_CERTAIN_ID}|(?i:human|machine))\s*")


class LineFormat(NamedTuple):
    """A layout of lines. The pattern's groups are the columns, and the example is for error messages."""

    name: str
    pattern: re.Pattern[str]
    example: str

    def count_in(self, lines: Sequence[str]) -> int:
        return sum(bool(self.pattern.fullmatch(line)) for line in lines)


# The published Flickr files have spaces for some of their tabs, and one line that lacks its second bar.
_TOKENS = LineFormat(
    "Flickr tokens",
    re.compile(rf" *(?P<image>[^\s#]+\.\w+|{_CERTAIN_ID})(?:#[a-z]+)?#\d+(?:\s+|$)(?P<caption>.*?)\t*"),
    "NAME.jpg#0 CAPTION",
)
_KAGGLE = LineFormat(
    "Kaggle's Flickr30k",
    re.compile(r"(?P<image>[^|]+\.\w+) *\| *(?P<comment_number>[^| ]*)(?: *\| ?| +)(?P<caption>.*)"),
    "NAME.jpg|0|CAPTION",
)
_CAPTION_FIRST = LineFormat(
    "captions and images", re.compile(rf"(?P<caption>[^\t]*)\t *+(?P<image>{_PHOTO})\s*"), "CAPTION, a tab, IMAGE"
)
_IMAGE_FIRST = LineFormat(
    "images and captions", re.compile(rf"(?P<image>{_PHOTO}|{_ID}) *\t(?P<caption>[^\t]*)\t*"), "IMAGE, a tab, CAPTION"
)
_ID_FIRST = LineFormat(
    "ids and captions", re.compile(rf"(?P<image>{_CERTAIN_ID}|{_ID})(?:\s+|$)(?P<caption>[^\t]*)"), "ID CAPTION"
)
# Any two cells, of which the first is one word. Alone, that does not tell such lines from a table with a header.
_NAME_FIRST = LineFormat(
    "ids and captions", re.compile(r'(?P<image>[^\s"]+) *\t(?P<caption>[^\t]*)\t*'), "ID, a tab, CAPTION"
)
_PLAIN = LineFormat("one caption to a line", re.compile(r"(?P<caption>.*)"), "CAPTION")


def read_text(file: TextFile, options: ReadOptions) -> Iterator[Piece]:
    """Read text as the first that fits of JSON, a known format of lines, a delimited table and plain captions."""
    if file.suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(file.text(1000)):
        return read_json(file, options)
    head = file.head()
    header, lines = delimited_header(head, options), [line.rstrip("\r\n") for line in head if line.strip()]
    if options.key is not None:
        return read_delimited(file, header, options) if header else iter([])
    if not lines:
        raise no_header_error(file.path, None)
    if _KAGGLE_HEADER.fullmatch(lines[0]):
        return _read_lines(file, _KAGGLE, options)
    # Most lines decide, and one that breaks their format is refused when it is read.
    formats = [each for each in (_TOKENS, _CAPTION_FIRST, _IMAGE_FIRST) if 2 * each.count_in(lines) > len(lines)]
    has_ids = 2 * sum(bool(re.match(rf"{_CERTAIN_ID}[ \xa0]", line)) for line in lines) > len(lines)
    if has_ids and _ID_FIRST.count_in(lines) == len(lines):
        formats.append(_ID_FIRST)
    # A header can have the format too, since a column's name may have a digit, as in flickr30k_id.
    first = formats[0].pattern.fullmatch(lines[0]) if formats else None
    if first and role_of(first["caption"], options.columns) != "caption":
        # Among ids such as YouTube's, a few have no digit.
        takes_any_word = formats[0] is _IMAGE_FIRST and is_id(first["image"])
        return _read_lines(file, _NAME_FIRST if takes_any_word else formats[0], options)
    header = _implied_header(lines, options.columns) or header
    may_be_plain = file.suffix not in _TABLE_SUFFIXES and not formats and not all("\t" in x.strip() for x in lines)
    if header and (not may_be_plain or _heads_a_table(header, head, file, options)):
        return read_delimited(file, header, options)
    if not options.columns and _NAME_FIRST.count_in(lines) == len(lines) and " " in lines[0].partition("\t")[2].strip():
        return _read_lines(file, _NAME_FIRST, options)
    if may_be_plain and not all(re.match(rf"\s*\S+{PHOTO_SUFFIX}\b", line) for line in lines):
        return _read_lines(file, _PLAIN, options)
    raise no_header_error(file.path, lines[0])


def _implied_header(lines: Sequence[str], named: Mapping[str, str]) -> Header | None:
    """Return a header for lines that have none, if each holds a photo or an id, and its caption."""
    for separator, names in product(SEPARATORS, (["image", "caption"], ["caption", "image"])):
        rows, at = [split_line(line, separator) for line in lines], names.index("image")
        # After a caption, a number may be a score. Before the name of a column, it is part of a header.
        may_be_id = not at and not any(role_of(cell, named) for cell in rows[0])
        pattern = f"{_PHOTO}|{_CERTAIN_ID}" if may_be_id else _PHOTO
        if len(rows[0]) == 2 and all(len(cells) > 1 and re.fullmatch(pattern, cells[at]) for cells in rows):
            return Header(0, 0, names, list(names), separator)
    return None


def _heads_a_table(header: Header, head: Sequence[str], file: TextFile, options: ReadOptions) -> bool:
    """Return whether a line of a file such as a .txt is a header, and no list of tags such as "caption, meme, joke".

    Its words cannot tell, so the lines under it must: some column holds only numbers, photos or labels.
    """
    if not header.line or set(header.roles) & set(options.columns):
        return True
    rows = [cells for line in head[header.last :] if header.is_data(cells := split_line(line, header.separator))]
    whole = [cells for cells in rows if len(cells) == len(header.names)]
    is_grid, is_ours = 2 * len(whole) > len(rows), set(header.names) <= set(OWN_COLUMNS)
    has_values = is_grid and any(all(map(_TABLE_CELL.fullmatch, column)) for column in zip(*whole, strict=True))
    if above := [split_line(line, header.separator) for line in head[: header.line - 1] if line.strip()]:
        # The lines above a header are left out, so they must be a title, and no lists themselves.
        return has_values and (is_ours or (len(whole) > 1 and not any("".join(cells[1:]) for cells in above)))
    if has_values or f"{header.separator} " in header.text:
        return has_values
    if is_ours and ("caption" in header.names or is_grid):
        return True
    if is_grid and len(header.names) > 1:
        raise InputError(
            f"{file.path}, line {header.line}: {header.text.strip()[:80]!r} may be a header or a caption. "
            f"If it is a header, name the captions' column with {column_argument('caption')}. If not, put a space "
            f"after each {header.separator!r} in it."
        )
    return False


def _read_lines(file: TextFile, line_format: LineFormat, options: ReadOptions) -> Iterator[Piece]:
    names = sorted(line_format.pattern.groupindex, key=lambda name: (name != "image", name))
    for lines, batch in numbered_batches(_records(file, line_format), options.chunk_size):
        yield Piece(pd.DataFrame(batch, dtype=str)[names], lines, file.origin(line_format.name, rewrite=_rewrite))


def _rewrite(file: TextFile, verdicts: RecordVerdicts) -> Iterator[str]:
    return kept_text(enumerate(file.lines(), 1), verdicts)


def _records(file: TextFile, line_format: LineFormat) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in file.filled_lines():
        if match := line_format.pattern.fullmatch(line):
            record = match.groupdict()
            # A spreadsheet puts quotes around a cell with a separator or a quote. Any others are the caption's own.
            quoted = line_format is not _PLAIN and _QUOTED.fullmatch(record["caption"])
            if quoted and re.search(r'["|,]', quoted[1]):
                record["caption"] = quoted[1].replace('""', '"')
            yield number, record
        elif line.strip("| ") and not _KAGGLE_HEADER.fullmatch(line):
            raise InputError(
                f"{file.path}, line {number}: {line[:80]!r} is not like the other lines ({line_format.example}). "
                "Correct or delete it."
            )
