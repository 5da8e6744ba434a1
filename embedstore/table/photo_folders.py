"""Where a name in the image column leads, under the folders that hold the photos."""

import os
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .image_ids import is_coco, is_id, is_photo, plain_path, stem

_ABSOLUTE = re.compile(r"[A-Za-z]:/|/")


class PhotoFolders:
    """Safe on several threads."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._lock = threading.Lock()
        self._listings: dict[int, dict[str, list[Path]]] = {}
        self._moved: dict[Path, str] = {}

    def files(self, name: str) -> list[Path]:
        """Every file that the name may mean, by the strictest reading that finds any."""
        if not name or ("://" in name and not is_coco(name)):
            return []
        path = name.replace("\\", "/")
        return self._at(path) or self._by_its_end(path) or self._listed(path, 0) or self._listed(path, 1)

    def _at(self, path: str, folders: Sequence[Path] = ()) -> list[Path]:
        for spelling in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
            if files := [file for folder in folders or self._folders if os.path.isfile(file := folder / spelling)]:
                return files
        return []

    def _by_its_end(self, path: str) -> list[Path]:
        """A path that runs through the folder's own name, or an absolute one from another machine."""
        parts = path.split("/")
        for start in range(1, len(parts)):
            entered = [folder for folder in self._folders if folder.resolve().name == parts[start - 1]]
            if not entered and not _ABSOLUTE.match(path):
                continue
            if files := self._at("/".join(parts[start:]), entered):
                self._claim(files[0], plain_path(path))
                return files
            # Its folder is here, so the photo is missing: 1.jpg must not stand in for train/1.jpg.
            if parts[start:-1] and any(os.path.isdir(folder.joinpath(*parts[start:-1])) for folder in self._folders):
                break
        return []

    def _claim(self, file: Path, path: str) -> None:
        if (other := self._moved.setdefault(file, path)) != path:
            raise InputError(
                f"'{min(other, path)}' and '{max(other, path)}' would both be {file}, and may be different photos. "
                "Write them as paths under the folder given to --images."
            )

    def _listed(self, path: str, depth: int) -> list[Path]:
        """By id, by COCO's other name, or in another letter case: in the folders, or in their subfolders."""
        with self._lock:
            if depth not in self._listings:
                self._listings[depth] = self._listing(depth)
        key = f"id {stem(path)}" if is_id(path) else f"coco {stem(path)}" if is_coco(path) else _caseless(path)
        return self._listings[depth].get(key, [])

    def _listing(self, depth: int) -> dict[str, list[Path]]:
        listing = defaultdict(list)
        for folder in self._folders:
            for file in sorted(folder.glob("[!.]*/" * depth + "*")):
                if is_photo(file.name):
                    listing[f"id {stem(file.name)}"].append(file)
                    listing[_caseless(file.relative_to(folder).as_posix())].append(file)
                    listing[f"coco {stem(file.name)}"] += [file] * is_coco(file.name)
        return listing


def _caseless(path: str) -> str:
    return f"file {plain_path(path).casefold()}"
