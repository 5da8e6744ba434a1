"""The check of a precision, until the recipe leaves it to its engine."""

from ._engines import LocalEngine


def check_precision(precision: str) -> None:
    LocalEngine("auto", precision)
