"""CSV and its relatives. Every cell is read as text, so "None" and "007" stay what they are."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError

OWN_COLUMNS = ("image", "caption", "label", "source")
_SEPARATORS = ",;\t|"
_TITLE_LINES = 20


def read_delimited(path: Path, encoding: str | None) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows, and the line on which each starts."""
    file = io.StringIO(_text(path, encoding), newline="")
    top = list(islice(file, _TITLE_LINES))
    skipped, separator, header = _find_header(path, top)
    # Only if the header is typed "a, b, c": otherwise a leading space is part of the caption.
    spaced = 0 < top[skipped - 1].count(separator) == top[skipped - 1].count(f"{separator} ")
    file.seek(0)
    reader = csv.reader(islice(file, skipped, None), delimiter=separator, skipinitialspace=spaced, strict=True)
    needed = 1 + max(header.index(name) for name in OWN_COLUMNS if name in header)
    names = [name.lower() for name in header]
    records: list[list[str]] = []
    lines, line, width = [], skipped + 1, 0
    mark = re.escape(separator)
    swallowed = re.compile(rf"{mark}(human|machine)({mark}|\r|\n)|\n(human|machine){mark}", re.IGNORECASE)
    try:
        for cells in reader:
            # Files that were joined end to end repeat their header.
            is_header = cells and cells[0].strip("\ufeff ").lower() == names[0] and len(names) > 1
            if "".join(cells).strip() and not (is_header and [c.strip().lower() for c in cells[1:]] == names[1:]):
                if reader.line_num + skipped > line and any(map(swallowed.search, cells)):
                    raise csv.Error("a quote opens here, and runs on over what look like other rows")
                # Blank cells past the header are an exporter's habit only if every row has them.
                width = width or max(len(cells), len(header))
                if len(cells) != len(header) or width > len(header):
                    surplus = max(len(cells), width) > len(header) and len(cells) != width
                    if len(cells) < needed or surplus or "".join(cells[len(header) :]).strip():
                        raise csv.Error(
                            f"{len(cells)} cells under {len(header)} column names"
                            + f", and {width} on the first row" * (width > len(header))
                        )
                    cells = (cells + [""] * len(header))[: len(header)]
                records.append(cells)
                lines.append(line)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. A cell that holds {separator!r}, a quote or a line break "
            'needs "quotes" around it, and its own quotes doubled.'
        ) from None
    rows = pd.DataFrame(records, columns=range(len(header)), dtype=str)
    kept = [number for number, name in enumerate(header) if name or (rows[number] != "").any()]
    return rows[kept].set_axis([header[n] or f"column {n + 1}" for n in kept], axis=1), np.array(lines)


def _text(path: Path, encoding: str | None) -> str:
    advice = "Save it as CSV in UTF-8, or name its encoding: --encoding cp1252 or --encoding utf-16."
    try:
        text = path.read_bytes().decode(encoding or "utf-8")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a CSV file.") from None
    except LookupError:
        raise InputError(f"There is no encoding named '{encoding}'. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line} is not {error.encoding} text. {advice}") from None
    if "\0" in text:
        raise InputError(f"{path} holds zero bytes, so it is not {encoding or 'utf-8'} text. {advice}")
    return text.removeprefix("\ufeff").removesuffix("\x1a")


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line that names most of our columns: the lines up to and with it, its separator, and its names."""
    best, found = 0, None
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            names = [c.strip().lower() if c.strip().lower() in OWN_COLUMNS else c.strip() for c in cells]
            own = set(names) & set(OWN_COLUMNS)
            if own & {"image", "caption"} and len(own) > best:
                best, found = len(own), (number, separator, names)
    if found is None:
        first = next((line.strip()[:80] for line in lines if line.strip()), None)
        raise InputError(
            f"{path} has no 'caption' or 'image' column: it {f'starts {first!r}' if first else 'is empty'}. "
            f"Give it a header line such as {','.join(OWN_COLUMNS)}."
        )
    return found
