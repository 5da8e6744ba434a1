"""Text with one caption to a line and no quoting: Flickr's files, Conceptual Captions, and plain lines."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from ...errors import InputError
from ..image_names import PHOTO_SUFFIX
from ..table import Piece
from .base import TextFile, Wanted, numbered_batches

PHOTO = rf"(?i:https?://\S+|[^\t]*[^\t ]{PHOTO_SUFFIX})"
_KAGGLE_HEADER = re.compile(r"image_name\| ?comment_number\| ?comment\s*", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


class LineForm(NamedTuple):
    name: str
    pattern: re.Pattern[str]
    shape: str


# The published Flickr files have spaces for some of their tabs, and one line that lacks its second bar.
_TOKENS = LineForm(
    "Flickr tokens", re.compile(r" *(?P<image>[^\s#]+\.\w+)#\d+(?:[ \t]+|$)(?P<caption>.*)"), "NAME.jpg#0 CAPTION"
)
_KAGGLE = LineForm(
    "Kaggle's Flickr30k",
    re.compile(r"(?P<image>[^|]+\.\w+) *\| *(?P<comment_number>[^| ]*)(?: *\| ?| +)(?P<caption>.*)"),
    "NAME.jpg|0|CAPTION",
)
_CAPTION_FIRST = LineForm(
    "captions and images", re.compile(rf"(?P<caption>[^\t]*)\t *+(?P<image>{PHOTO})\s*"), "CAPTION, a tab, IMAGE"
)
_IMAGE_FIRST = LineForm(
    "images and captions", re.compile(rf"(?P<image>{PHOTO}|\d+) *\t(?P<caption>[^\t]*)\t*"), "IMAGE, a tab, CAPTION"
)
PLAIN = LineForm("one caption to a line", re.compile(r"(?P<caption>.*)"), "CAPTION")


def line_form(head: Sequence[str]) -> LineForm | None:
    """The form of the first line and of most others. A line that breaks it is then named, and not misread."""
    lines = [line.rstrip("\r\n") for line in head if line.strip()]
    if lines and _KAGGLE_HEADER.fullmatch(lines[0]):
        return _KAGGLE
    for form in (_TOKENS, _CAPTION_FIRST, _IMAGE_FIRST):
        if 2 * sum(bool(form.pattern.fullmatch(line)) for line in lines) > len(lines):
            return form
    return None


def has_no_header(head: Sequence[str], form: LineForm) -> bool:
    """Whether the form holds from the first line on."""
    first = next(line.rstrip("\r\n") for line in head if line.strip())
    return form is _KAGGLE or bool(form.pattern.fullmatch(first))


def read_lines(file: TextFile, form: LineForm, wanted: Wanted) -> Iterator[Piece]:
    for lines, records in numbered_batches(_records(file, form), wanted.size):
        rows = pd.DataFrame(records, dtype=str)
        yield Piece(rows[sorted(rows, key=lambda name: (name != "image", name))], lines, file.origin(form.name))


def _records(file: TextFile, form: LineForm) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in file.filled_lines():
        if match := form.pattern.fullmatch(line):
            record = match.groupdict()
            yield number, record if form is PLAIN else record | {"caption": _unquoted(record["caption"])}
        elif line.strip("| ") and not _KAGGLE_HEADER.fullmatch(line):
            raise InputError(
                f"{file.path}, line {number}: {line[:80]!r} is not like the other lines ({form.shape}). "
                "Correct or delete it."
            )


def _unquoted(caption: str) -> str:
    """A spreadsheet quotes a cell only for what it holds. Any other quotes are the caption's own."""
    quoted = _QUOTED.fullmatch(caption)
    return quoted[1].replace('""', '"') if quoted and re.search(r'["|,]', quoted[1]) else caption
