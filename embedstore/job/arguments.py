"""Arguments that ``embed`` and ``encode`` share."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..store.locations import PathLike

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
Folders = PathLike | Sequence[PathLike] | None


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision '{precision}'. Choose from: {', '.join(PRECISIONS)}.")


def feature_names(features: str | Sequence[str]) -> list[str]:
    return [features] if isinstance(features, str) else list(features)


def image_folders(images: Folders) -> list[Path]:
    return [Path(f).expanduser() for f in ([images] if isinstance(images, str | os.PathLike) else images or [])]
