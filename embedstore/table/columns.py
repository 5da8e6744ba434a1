"""Which of a table's columns hold the image, the caption, the label and the source.

Labels as people spell them, turned into ``human`` and ``machine``.
"""

import re
from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd

from ..errors import InputError, more
from .table import as_text

OWN_COLUMNS = ("image", "caption", "label", "source")
# Without case, spaces, hyphens and underscores. For the image, the earlier name wins: a file before an id.
_COMMON = {
    "image": "filename imagename imagefile imagefilename imagepath imgname imgpath filepath img photo picture images "
    "file path imageid imgid photoid cocoid imageurl url",
    "caption": "captions text captiontext sentence sentences comment response description alttext generatedcaption "
    "generatedtext prediction",
    "label": "labels class groundtruth truth type author origin target ismachine ishuman isai isgenerated",
    "source": "model modelname system generator captioner",
}
_ROLES = {name: role for role, names in _COMMON.items() for name in names.split()}


def tidy(name: str) -> str:
    """Our own names in any case; the others as they are."""
    return name.strip().lower() if name.strip().lower() in OWN_COLUMNS else name


def role_of(name: str, named: Mapping[str, str]) -> str | None:
    """What a column with this name is likely to hold."""
    if tidy(name) in OWN_COLUMNS:
        return tidy(name)
    return next((role for role in named if _same(name, named[role])), _ROLES.get(_bare(name)))


def check_roles(named: Mapping[str, str]) -> None:
    if wrong := [role for role in named if role not in OWN_COLUMNS]:
        raise InputError(
            f"`columns` maps {', '.join(OWN_COLUMNS)} to your names, as in {{'caption': 'text'}}. "
            f"{wrong[0]!r} is none of those."
        )


def named_columns(names: Collection[str], named: Mapping[str, str]) -> dict[str, str]:
    """Those of the columns that the user named which this table has, by role."""
    found = {role: [name for name in names if _same(name, wanted)] for role, wanted in named.items()}
    return {role: named[role] if named[role] in fits else fits[0] for role, fits in found.items() if fits}


def guessed_columns(rows: pd.DataFrame, taken: Mapping[str, str], any_label: bool) -> dict[str, str]:
    """Columns with a common name, for the roles that are still open. Where two fit, neither is taken."""
    if {"image", "caption", "label"} <= set(rows):
        return {}
    guesses = {}
    for role in OWN_COLUMNS:
        fits = [name for name in candidates(rows, role) if name not in taken.values()]
        if role == "label" and not any_label:
            fits = [name for name in fits if understood(rows[name])]
        if role not in rows and role not in taken and (len(fits) == 1 or (fits and role == "image")):
            guesses[role] = fits[0]
    return guesses


def candidates(names: Collection[str], role: str) -> list[str]:
    fits = [name for name in names if _ROLES.get(_bare(name)) == role]
    return sorted(fits, key=lambda name: list(_ROLES).index(_bare(name)))


def with_roles(rows: pd.DataFrame, roles: Mapping[str, str], kept: Collection[str]) -> pd.DataFrame:
    """Give columns our names. The ``kept`` ones stay under theirs too."""
    if not (roles := {role: name for role, name in roles.items() if role != name}):
        return rows
    columns = {}
    for name in rows:
        mine = [role for role in roles if roles[role] == name]
        if name in kept or not mine:
            columns[f"original_{name}" if name in roles else name] = rows[name]
        columns |= dict.fromkeys(mine, rows[name])
    return pd.DataFrame({name: columns[name] for name in OWN_COLUMNS if name in columns and not kept} | columns)


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.lower())


def _same(name: str, wanted: str) -> bool:
    return name.strip().lower() == wanted.strip().lower()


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
