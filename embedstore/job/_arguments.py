"""Arguments that ``embed`` and ``encode`` share."""

from collections.abc import Sequence

from .._errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision '{precision}'. Choose from: {', '.join(PRECISIONS)}.")


def feature_names(features: str | Sequence[str]) -> list[str]:
    return [features] if isinstance(features, str) else list(features)


def device_names(device: str) -> list[str]:
    return [name.strip() for name in device.split(",")]
