"""Labels as people spell them, turned into ``human`` and ``machine``."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from ..errors import InputError, more
from .cells import as_text

_WORDS = {
    "human": "human humans h person people real manual reference ref gt groundtruth gold humanwritten humangenerated",
    "machine": "machine machines m ai model generated synthetic fake bot llm computer auto automatic "
    "machinegenerated aigenerated",
}
_SPELLINGS = {word: label for label, words in _WORDS.items() for word in words.split()}
_CODE = re.compile(r"-?\d+|true|false|yes|no|y|n")


def understood(given: pd.Series) -> bool:
    return bool(meanings(given).notna().all())


def meanings(given: pd.Series) -> pd.Series:
    """``human`` or ``machine``, and missing for a label that is blank or says neither."""
    return _words(given).map(_SPELLINGS)


def read_labels(given: pd.Series, machine_label: str | None, where: Callable[[int], str]) -> pd.Series:
    """With ``machine_label``, the column's one other value means human."""
    words, spellings = _words(given), _SPELLINGS
    if machine_label is not None:
        machine = _words(pd.Series([machine_label]))[0]
        other = _human_word(words.unique().tolist(), machine)
        spellings = _SPELLINGS | {other: "human", machine: "machine"}
    labels = words.map(spellings)
    if len(wrong := np.flatnonzero(labels.isna())):
        cure = (
            "Correct it, or for labels such as 0 and 1, say which is the machine's: --machine-label 1."
            if machine_label is None
            else f"With --machine-label {machine_label}, one other value beside it can mean human, and that is "
            f"{other!r}. Give a file of one kind with --human or --machine."
        )
        raise InputError(
            f"{where(wrong[0])}: the label is {as_text(given)[wrong[0]]!r}, not 'human' or 'machine'"
            f"{more(len(wrong), 'like it')}. {cure} For classes of your own, give the column another name and "
            "pass that to `evaluate --target`."
        )
    return as_text(labels)


def check_agrees(given: pd.Series, label: str, where: Callable[[int], str]) -> None:
    """A label for a whole file must not silently overrule what its rows say."""
    if len(wrong := np.flatnonzero(meanings(given).fillna(label) != label)):
        raise InputError(
            f"{where(wrong[0])}: the label is {given[wrong[0]]!r}{more(len(wrong), 'like it')}, but the file was "
            f"given as --{label}. Give it without that flag to use its own labels."
        )


def _human_word(words: list[str], machine: str) -> str:
    others = [word for word in words if word not in (machine, "") and _SPELLINGS.get(word) != "machine"]
    # In a file without the machine's value, a word such as "blip" may well be another machine.
    likely = [word for word in others if machine in words or _CODE.fullmatch(word) or word in _SPELLINGS]
    return min(likely, key=lambda word: word not in _SPELLINGS, default="human")


def _words(given: pd.Series) -> pd.Series:
    """Without case, spacing or a final stop, and with 1.0 as 1."""
    text = as_text(given)
    return text.map({cell: re.sub(r"[\s_]|\b-\b|\.0?$", "", cell.lower().strip()) for cell in text.unique()})
