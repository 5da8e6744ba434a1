"""Columns and labels under the names that people give them.

Four columns have a meaning here, which is called their role: image, caption, label and source. The first half of this
module finds them in a table. The second half turns the many spellings of a label into ``human`` and ``machine``.
Throughout, ``named`` is the user's ``columns`` argument, which maps a role to the name of a column.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from .._errors import InputError, more
from ._table import as_text

# Which column with a common name for a label is taken for it: "none", one of "known" labels only, or "any".
LabelColumn: TypeAlias = Literal["none", "known", "any"]
OWN_COLUMNS = ("image", "caption", "label", "source")
CHAT_COLUMNS = ("conversations", "conversation", "messages")
TRAIN, VALIDATION, TEST = range(3)
# What each word in a split column means, in any case.
SPLIT_SIDES = {
    **dict.fromkeys(["train", "training", "restval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}
# Without case, spaces, hyphens and underscores. For the image, the earlier name wins: a file before an id.
_COMMON_NAMES = {
    "image": "filename imagename imagefile imagefilename imagepath imgname imgpath filepath img photo picture images "
    "file path imageid imgid photoid cocoid imageurl input.imageurl url",
    "caption": "captions text captiontext sentence sentences comment response description alttext generatedcaption "
    "generatedtext predictions txt answer.caption",
    "label": "labels class groundtruth truth type author origin target ismachine ishuman isai isgenerated",
    "source": "model modelname system generator captioner",
}
_ROLES = {name: role for role, names in _COMMON_NAMES.items() for name in names.split()}
# Only words that can mean nothing else. Pairs such as real and fake, or manual and automatic, are classes of their own.
_LABEL_WORDS = {
    "human": "human humans humanwritten humangenerated",
    "machine": "machine machines machinewritten machinegenerated ai aiwritten aigenerated llm llmgenerated",
}
_LABELS = {word: label for label, words in _LABEL_WORDS.items() for word in words.split()}
_CODE = re.compile(r"-?\d+|true|false|yes|no|y|n")


def split_in_name(name: str) -> str:
    """Return the split that a path such as train2017/ or data/test-00001.parquet names, or "" if it names none."""
    return next((word for word in re.split(r"[^a-z]+", name.lower()) if word in SPLIT_SIDES), "")


def tidy_name(name: str) -> str:
    """Return a role's name in lower case, however it was typed, and any other name unchanged."""
    return name.strip().lower() if name.strip().lower() in OWN_COLUMNS else name


def role_of(name: str, named: Mapping[str, str]) -> str | None:
    """Return the role that a column of this name is likely to have, or None."""
    if tidy_name(name) in OWN_COLUMNS:
        return tidy_name(name)
    for role, given in [*named.items(), *((role, path_steps(path)[0]) for role, path in named.items())]:
        if same_name(name, given):
            return role
    return _ROLES.get(_bare_name(name))


def path_steps(path: str) -> list[str]:
    """Return the keys and positions in a path into a cell.

    >>> path_steps("regions[].phrase"), path_steps("turns[-1].text")
    (['regions', 'phrase'], ['turns', '-1', 'text'])
    """
    return [step for step in re.split(r"[.\[\]]", path) if step not in ("", "*", "$")] or [path]


def named_columns(names: Collection[str], named: Mapping[str, str]) -> dict[str, str]:
    """Map each role to the column that the user named for it, where that is among ``names``."""
    found = {role: [name for name in names if same_name(name, other)] for role, other in named.items()}
    return {role: named[role] if named[role] in matches else matches[0] for role, matches in found.items() if matches}


def guessed_columns(
    rows: pd.DataFrame, taken: Mapping[str, str], label_column: LabelColumn, stored: Collection[str]
) -> dict[str, str]:
    """Map each role that is neither present nor ``taken`` to a column with a common name for it.

    Where two columns match, neither is chosen, except for the image. ``stored`` is the columns of any store that the
    rows join. A column that it holds under its own name keeps that name, and a store without images gains none.
    """
    if {"image", "caption", "label"} <= set(rows):
        return {}
    guesses = {}
    for role in OWN_COLUMNS:
        if role in rows or role in taken:
            continue
        matches = [name for name in candidates(rows, role) if name not in taken.values()]
        if role == "label" and label_column != "any":
            matches = [name for name in matches if label_column == "known" and are_known_labels(rows[name])]
        if stored and role not in stored:
            matches = [name for name in matches if name not in stored and role != "image"]
        if len(matches) == 1 or (matches and role == "image"):
            guesses[role] = matches[0]
    return guesses


def candidates(names: Collection[str], role: str) -> list[str]:
    """Return those of ``names`` that are common names for ``role``, the likeliest first."""
    matches = [name for name in names if _ROLES.get(_bare_name(name)) == role]
    # Beside another caption, this holds tags.
    if "txt" in matches and len(matches) > 1:
        matches.remove("txt")
    # Beside the answers of Mechanical Turk's workers, a column such as Description describes their task.
    if role == "caption" and (answers := [name for name in names if name.lower().startswith("answer.")]):
        matches = [name for name in matches if name in answers]
    return sorted(matches, key=lambda name: list(_ROLES).index(_bare_name(name)))


def _bare_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.lower())


def same_name(name: str, other: str) -> bool:
    return name.strip().lower() == other.strip().lower()


def are_known_labels(column: pd.Series) -> bool:
    """Return whether every cell is a known spelling of ``human`` or ``machine``."""
    return bool(label_meanings(column).notna().all())


def label_meanings(column: pd.Series) -> pd.Series:
    """Return ``human`` or ``machine`` for each cell, or a missing value if it is blank or says neither."""
    return _label_words(column).map(_LABELS)


def has_own_classes(columns: Sequence[pd.Series], stored: pd.Series | None) -> bool:
    """Return whether label columns hold classes of their own, and not ``human`` and ``machine``, well spelled or not.

    ``stored`` is the label column of the store that the rows are for. Its kind of label decides, if it has one.
    """
    if stored is not None and (kinds := set(as_text(stored).unique()) - {""}):
        return not kinds <= set(_LABEL_WORDS)
    counts = sum((Counter(_label_words(column).value_counts().to_dict()) for column in columns), Counter[str]())
    del counts[""]
    spelled = {word: get_close_matches(word, _LABEL_WORDS, 1, 0.8) for word in counts if 3 < len(word) < 10}
    meanings = {word: _LABELS.get(word) or next(iter(spelled.get(word, [])), "") for word in counts}
    others = [count for word, count in counts.items() if not meanings[word]]
    # A rare value beside both kinds is a slip. A common one, such as "edited", is a third class.
    is_slip = min(others, default=0) < max(2, counts.total() / 10) and 2 * sum(others) < counts.total()
    return bool(others) and not (is_slip and len(set(meanings.values())) == 3)


def read_labels(column: pd.Series, machine_label: str | int | None, where: Callable[[int], str]) -> pd.Series:
    """Return ``human`` or ``machine`` for each cell, or raise an InputError that names a row by ``where(row)``.

    If ``machine_label`` is given, it means machine, and the column's one other value means human. Blanks stay.
    """
    words, spellings = _label_words(column), _LABELS | {"": ""}
    if machine_label is not None:
        machine = _label_words(pd.Series([str(machine_label)]))[0]
        others = [word for word in words.unique() if word not in (machine, "") and _LABELS.get(word) != "machine"]
        # In a file without the machine's value, a word such as "blip" may well be another machine.
        if not (words == machine).any():
            others = [word for word in others if _CODE.fullmatch(word) or word in _LABELS]
        other = min(others, key=lambda word: word not in _LABELS, default="human")
        spellings |= {other: "human", machine: "machine"}
    labels = words.map(spellings)
    if len(wrong := np.flatnonzero(labels.isna())):
        advice = (
            "Correct it, or for labels such as 0 and 1 or real and fake, say which is the machine's: `machine_label=1`."
            if machine_label is None
            else f"With `machine_label={machine_label!r}`, one other value beside it can mean human, and that is "
            f"{other!r}. Give a file of one kind as `human` or `machine`."
        )
        raise InputError(
            f"{where(wrong[0])}: the label is {as_text(column)[wrong[0]]!r}, not 'human' or 'machine'"
            f"{more(len(wrong), 'like it')}. {advice} If it is a class of its own, give the column another name, and "
            "evaluate with that name as the target."
        )
    return as_text(labels)


def _label_words(column: pd.Series) -> pd.Series:
    """Return each cell without case, spacing or a final stop, and with 1.0 as 1."""
    text = as_text(column)
    return text.map({cell: re.sub(r"[\s_]|\b-\b|\.0?$", "", cell.lower().strip()) for cell in text.unique()})
