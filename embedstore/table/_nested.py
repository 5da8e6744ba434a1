"""Text that lies inside a cell: in a list, in a chat, or at the end of a path such as ``regions.phrase``."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from .._errors import InputError, MissingColumnError
from ._columns import CHAT_COLUMNS, OWN_COLUMNS, path_steps, same_name
from ._table import DATAFRAME, Piece, as_text, column_argument, is_text
from .formats._base import CAPTION_CHARACTERS

_STRING = r"""u?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# As Python and JSON write a list of strings, or without commas, as NumPy does.
_LIST_OF_STRINGS = re.compile(rf"\s*[\[(]\s*(?:{_STRING}\s*,?\s*)*+[\])]\s*", re.DOTALL)
# Where an object stands for a caption, the keys that may hold its text.
_CAPTION_KEYS = ("caption", "raw", "text")
_ASSISTANTS = ("assistant", "gpt", "model", "bot")
_as_json = json.JSONEncoder(ensure_ascii=False, skipkeys=True, default=str).encode


def follow_paths(piece: Piece, named: Mapping[str, str], is_first: bool) -> Piece:
    """Add a column for each path in ``named``. A path to captions that runs through lists gives a row for each."""
    rows, found, roots = piece.rows, {}, {}
    for role, path in named.items():
        first, *steps = path_steps(path)
        root = next((name for name in rows if same_name(str(name), first)), None)
        if root is None or any(same_name(str(name), path) for name in rows):
            continue
        found[role], roots[role] = [_select(_parsed(cell), steps) for cell in rows[root]], root
        if is_first and all(value is None for cell in found[role] for value in _as_list(cell)):
            raise MissingColumnError(
                f"{piece.where(0)} has nothing at '{path}', for {column_argument(role)}. "
                f"It has text at: {', '.join(text_paths(rows))}."
            )
    if not found:
        return piece
    captions = found.get("caption", [None] * len(rows))
    # A place in a list that lacks the key, such as another kind of annotation, is no caption.
    places = [
        (row, place)
        for row, cell in enumerate(captions)
        for place, caption in enumerate(_as_list(cell))
        if caption is not None or not isinstance(cell, list)
    ]
    taken = [row for row, _ in places]
    if any(isinstance(cell, list) for cell in captions):
        rows = rows.drop(columns=roots["caption"])
    rows = rows.iloc[taken].reset_index(drop=True)
    for role, cells in found.items():
        values = [_beside(cells[row], len(_as_list(captions[row])), place) for row, place in places]
        rows[named[role]] = pd.Series(values, dtype=object)
    return piece._replace(rows=rows, lines=piece.lines[taken])


def text_paths(rows: pd.DataFrame) -> list[str]:
    """Return the paths to the text in a table's first row, for a message."""
    return list(dict.fromkeys(_paths({name: _parsed(cell) for name, cell in rows.iloc[0].items()})))[:20]


def chat_column(rows: pd.DataFrame) -> str | None:
    """Return the name of the column that holds chats, if one does."""
    names = (name for name in rows if name.lower() in CHAT_COLUMNS)
    return next((name for name in names if any(_is_chat(_parsed(cell)) for cell in rows[name][:20])), None)


def written_lists(captions: pd.Series) -> pd.Series:
    """Return a column with lists in place of text such as ``['a dog', 'a cat']``, if most of its cells are so."""
    # The first cells are enough to rule out an ordinary column, which may have millions.
    start = [cell for cell in captions[:100].dropna() if isinstance(cell, str) and cell]
    if not is_text(captions) or (start and 4 * sum(cell[0] in "[(" for cell in start) < len(start)):
        return captions
    cells, half = [_written_list(cell) for cell in captions.tolist()], (as_text(captions) != "").sum() / 2
    return pd.Series(cells, dtype=object) if sum(isinstance(cell, list) for cell in cells) > half else captions


def cells_as_text(piece: Piece) -> Piece:
    """Return the piece with one caption in each row, and with text in place of whatever else a file has nested."""
    is_file = piece.origin is not DATAFRAME
    if (captions := piece.rows.get("caption")) is not None:
        is_parsed = is_file or _is_chat(_parsed(captions.iloc[0]))
        piece = _one_caption_each(piece, written_lists(captions) if is_parsed else captions)
    rows = piece.rows.copy(deep=False)
    for name in rows.columns.intersection(OWN_COLUMNS):
        if name in ("image", "caption") or pd.api.types.infer_dtype(rows[name], skipna=True) == "bytes":
            rows[name] = _text_column(piece, name) if is_file else as_text(rows[name])
    if "image" in rows:
        rows["image"] = rows["image"].str.strip()
    if is_file and "caption" in rows and (sizes := rows["caption"].str.len()).max() > CAPTION_CHARACTERS:
        raise InputError(
            f"{piece.where(sizes.argmax())}: the caption has {sizes.max():,} characters, over the limit of "
            f"{CAPTION_CHARACTERS:,}. Shorten or delete it."
        )
    return with_plain_cells(piece._replace(rows=rows))


def with_plain_cells(piece: Piece) -> Piece:
    """Return a file's piece with JSON in place of whatever is nested, and with one type in each column."""
    mixed = [name for name in piece.rows if piece.rows[name].dtype == object and piece.origin is not DATAFRAME]
    return piece._replace(rows=piece.rows.assign(**{name: _of_one_type(piece.rows[name]) for name in mixed}))


def _one_caption_each(piece: Piece, captions: pd.Series) -> Piece:
    """Turn a row with a list of captions, or with a chat, into a row for each. An empty list is a blank caption."""
    if captions.dtype != object:
        return piece
    # Hugging Face stores a list of objects as one object of lists.
    cells = [_unwrapped(cell, _CAPTION_KEYS) if isinstance(cell, dict) else cell for cell in captions]
    lists = [list(cell) if isinstance(cell, list | tuple | np.ndarray) else [cell] for cell in cells]
    lists = [(_answers(each) if _is_chat(each) else each) or [None] for each in lists]
    taken = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
    captions = pd.Series([caption for each in lists for caption in each], dtype=object)
    rows = piece.rows.iloc[taken].reset_index(drop=True).assign(caption=captions)
    return piece._replace(rows=rows, lines=piece.lines[taken])


def _text_column(piece: Piece, name: str) -> pd.Series:
    """Return a file's image or caption column, or a column of bytes, as text."""
    cells = piece.rows[name]
    if cells.dtype != object:
        return as_text(cells).str.removesuffix(".0") if name == "image" and cells.dtype.kind == "f" else as_text(cells)
    inner = [_unwrapped(cell, ["path"] if name == "image" else _CAPTION_KEYS) for cell in cells]
    for row, cell in enumerate(inner):
        if isinstance(cell, dict | list):
            raise InputError(
                f"{piece.where(row)}: the {name} is {_as_json(cell)[:80]}, and not text. Correct it, or name another "
                f"column, or a path such as COLUMN.KEY, with {column_argument(name)}."
            )
        if isinstance(cell, bytes):
            try:
                inner[row] = cell.decode()
            except UnicodeDecodeError:
                raise InputError(
                    f"{piece.where(row)}: the {name} is not UTF-8 text. Save the column as text."
                ) from None
    return as_text(pd.Series(inner, dtype=object))


def _of_one_type(cells: pd.Series) -> pd.Series:
    """Give a column of mixed values one type: float if all are numbers that a float holds exactly, or else text."""
    kind = pd.api.types.infer_dtype(cells, skipna=True)
    if kind == "mixed-integer-float" and all(abs(cell) <= 2**53 for cell in cells if isinstance(cell, int)):
        return cells.astype(float)
    if not kind.startswith(("mixed", "integer")):
        return cells
    return as_text(pd.Series([_as_json(c) if isinstance(c, dict | list) else c for c in cells], dtype=object))


def _unwrapped(cell: Any, keys: Sequence[str]) -> Any:
    """Return the only item of a list, and an object's value under the first of ``keys`` that it has."""
    if isinstance(cell, list) and len(cell) < 2:
        cell = next(iter(cell), None)
    return next((cell[key] for key in keys if key in cell), cell) if isinstance(cell, dict) else cell


def _select(value: Any, steps: list[str]) -> Any:
    """Return the value at a path, or None. Through a list, return the values in all its items, as one flat list."""
    if isinstance(value, list):
        if steps and re.fullmatch(r"-?\d{1,9}", steps[0]):
            index = int(steps[0])
            return _select(value[index], steps[1:]) if -len(value) <= index < len(value) else None
        return [inner for item in value for inner in _as_list(_select(item, steps))]
    if not steps:
        return value
    return _select(value.get(steps[0]), steps[1:]) if isinstance(value, dict) else None


def _beside(cell: Any, n_captions: int, place: int) -> Any:
    """Return the value that goes with one of a record's captions. A list that fits no caption stays a list."""
    if not isinstance(cell, list):
        return cell
    if len(cell) == n_captions:
        return cell[place]
    return cell if any(value != cell[0] for value in cell) else next(iter(cell), None)


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _paths(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, str):
        yield path
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _paths(inner, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list):
        for item in value[:5]:
            yield from _paths(item, path)


def _parsed(cell: Any) -> Any:
    """Return the list or the object that a cell of text spells, in JSON or in Python, or else the cell."""
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(cell, strict=False)
        # Python warns of a backslash that escapes nothing.
        with suppress(ValueError, SyntaxError, TypeError), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)
    return cell


def _written_list(cell: Any) -> Any:
    """Return the strings, or the objects with captions, that a cell lists. Any other cell is returned as it is."""
    if isinstance(cell, str) and _LIST_OF_STRINGS.fullmatch(cell):
        # Without commas, Python would join the strings into one.
        listed = _parsed(f"[{','.join(re.findall(_STRING, cell, re.DOTALL))}]")
        if isinstance(listed, list) and (cell.lstrip()[0] == "[" or len(listed) > 1 or cell.rstrip().endswith(",)")):
            return listed
    elif isinstance(listed := _parsed(cell), list) and listed and all(isinstance(item, dict) for item in listed):
        return listed
    return cell


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(turn, dict) and _speaker(turn) for turn in cell)


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("from") or turn.get("role") or "").lower()


def _answers(chat: list[dict[str, Any]]) -> list[Any]:
    """Return the text of each of the assistant's turns, as LLaVA and OpenAI lay them out."""
    answers = []
    for turn in chat:
        if _speaker(turn) in _ASSISTANTS:
            text = turn.get("value", turn.get("content"))
            if isinstance(text, list):
                parts = [part.get("text") if isinstance(part, dict) else part for part in text]
                text = "\n".join(part for part in parts if isinstance(part, str))
            answers.append(text)
    return answers
