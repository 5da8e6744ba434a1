"""The judge file: a zip of ``judge.json`` and ``.npy`` arrays, which ``numpy.load`` opens too. Nothing is pickled."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from embedstore import InputError

if TYPE_CHECKING:
    from embedstore._io.urls import Location

    from ..classifiers._base import State

_FORMAT, _VERSION = "embedstore-judge", 3
_HEADER = "judge.json"
# What zipfile, json and NumPy raise for bytes that have changed.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError)


def write_archive(path: Location, state: State) -> None:
    """Write a state as one file, whole or not at all. The same state gives the same bytes."""
    from embedstore._io.atomic import whole_file

    arrays = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in state.items() if name not in arrays}
    header = {"format": _FORMAT, "version": _VERSION, "values": values, "arrays": list(arrays)}
    with whole_file(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(_HEADER, "w") as member:
            member.write(json.dumps(header, indent=1, allow_nan=False, default=lambda value: value.tolist()).encode())
        for name, array in arrays.items():
            # A model's weights hardly shrink, and inflating them would delay the first verdict.
            archive.compression = zipfile.ZIP_STORED if name.startswith("exported/") else zipfile.ZIP_DEFLATED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: Path) -> State:
    """The state in a file. A file that is damaged, of a later format or of another kind raises InputError."""
    if not path.is_file():
        found = "is a folder, not a judge file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {found}. Give 'fast', 'shipped', or a file that `embedstore train -o` wrote.")
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["format"] == _FORMAT and header["version"] <= _VERSION:
                # Reading a member to its end is what checks its CRC.
                members = ((name, io.BytesIO(archive.read(f"{name}.npy"))) for name in header["arrays"])
                return header["values"] | {name: np.load(member, allow_pickle=False) for name, member in members}
    except _UNREADABLE as error:
        with path.open("rb") as file:
            if _HEADER.encode() in file.read(64):  # the header comes first, so even a file that was cut short has it
                raise damaged(path, error) from None
        header = {"format": None}
    if header["format"] != _FORMAT:
        found = "is not a judge file" if path.stat().st_size else "is empty"
        raise InputError(f"{path} {found}. Give one that `embedstore train -o` wrote.")
    raise InputError(f"{path} is a judge of format {header['version']}, which is too new. Upgrade embedstore.")


def damaged(path: Path, cause: Exception) -> InputError:
    """The error for a judge file that ``cause`` showed to be damaged."""
    reason = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause).rstrip(".")
    return InputError(f"{path} is damaged or cut short ({reason}). Copy it again from where it came, or train again.")
