"""The optional packages that captioners need."""

from importlib import import_module

from ..errors import InputError


def require(who: str, extra: str, *packages: str) -> None:
    for package in packages:
        try:
            import_module(package)
        except ModuleNotFoundError:
            raise InputError(
                f'{who} need {package}, which is not installed. Run pip install ".[{extra}]" in the embedstore folder.'
            ) from None


def require_torch() -> None:
    require("Captioners", "embed", "torch", "safetensors")
