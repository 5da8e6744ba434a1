"""Undoing one wrong byte in a file that has no intact copy, by trying each change until its checksum matches.

A checksum has 64 bits and there are some millions of trials at most, so a match is proof.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from ._format import checksum
from ._manifest import sealed_json

# Each trial hashes the whole file. This much takes about a minute: every bit of 320 KB, or every value of 56 KB.
_MOST_HASHED_BYTES = 800 << 30
# How far before the place where it shows a fault in JSON can lie.
_SYNTAX_REACH = 300


def corrected(data: bytes, digest: str, suspects: Sequence[int] = ()) -> bytes | None:
    """The bytes with the checksum ``digest``, if ``data`` is near enough to find them.

    ``suspects`` are the places to try first, which makes a large file worth trying at all.
    """

    def is_right(trial: bytes | bytearray) -> bool:
        return checksum(trial) == digest

    if is_right(data):
        return data
    for values, n_values in [(_one_bit_off, 8), (_any_value, 256)]:
        most_places = _MOST_HASHED_BYTES // (n_values * len(data) or 1)
        everywhere = range(len(data)) if len(data) <= most_places else ()
        if found := _search(data, is_right, chain(suspects[:most_places], everywhere), values):
            return found
    return None


def corrected_manifest(data: bytes) -> bytes | None:
    """The manifest that matches its own checksum, if ``data`` differs from it in one byte."""
    try:
        json.loads(data.decode("latin-1"))
    except json.JSONDecodeError as error:
        nearby = range(min(error.pos + 2, len(data) - 1), max(-1, error.pos - _SYNTAX_REACH), -1)
        found = _search(data, lambda trial: bool(sealed_json(bytes(trial))), nearby, _any_value)
    else:
        found = _corrected_json(data)
    return json.dumps(json.loads(found), indent=1).encode() if found and sealed_json(found) else None


def _corrected_json(data: bytes) -> bytes | None:
    """Correct a manifest that is still JSON. The trials are made on the very text that its checksum covers."""
    text = re.sub(rb"\n *", b"", re.sub(rb",\n *", b", ", data))

    def seal(body: bytes) -> bytes:
        return f', "checksum": "{checksum(body)}"}}'.encode()

    size = len(seal(b""))
    body, ending = text[:-size] + b"}", text[-size:].ljust(size)
    is_in_ending = sum(a != b for a, b in zip(ending, seal(body), strict=True)) == 1
    found = body if is_in_ending else corrected(body, ending[-18:-2].decode("latin-1"))
    return found and found[:-1] + seal(found)


def _search(
    data: bytes, is_right: Callable[[bytearray], bool], places: Iterable[int], values: Callable[[int], Iterable[int]]
) -> bytes | None:
    trial = bytearray(data)
    for place in places:
        for value in values(data[place]):
            trial[place] = value
            if is_right(trial):
                return bytes(trial)
        trial[place] = data[place]
    return None


def _one_bit_off(byte: int) -> Iterable[int]:
    return (byte ^ (1 << bit) for bit in range(8))


def _any_value(byte: int) -> Iterable[int]:
    return range(256)
