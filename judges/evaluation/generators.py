"""Which generator wrote each machine caption, and the splits that leave one of them out of training."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore.errors import InputError

from .selection import Selection
from .splits import Split

MOST_GENERATORS = 100  # beyond, `source` holds something else, such as a URL for each row


class Generators(NamedTuple):
    names: list[str]
    # For each row, the number of its generator; then one number for humans, and one for machines without a name.
    codes: np.ndarray
    human_class: int

    @property
    def human(self) -> int:
        return len(self.names)


def find_generators(selection: Selection) -> Generators | None:
    """The values of ``source`` among the machine rows, if the classes are human and machine."""
    classes, sources = selection.classes, selection.sources
    if len(classes) != 2 or sources is None or not {"human", "machine"} & set(classes):
        return None
    human_class = classes.index("human") if "human" in classes else 1 - classes.index("machine")
    is_human = selection.codes == human_class
    names = sorted(set(sources[~is_human]) - {""})
    if not 0 < len(names) <= MOST_GENERATORS:
        return None
    codes = pd.Index(names).get_indexer(sources)
    return Generators(names, np.select([is_human, codes < 0], [len(names), len(names) + 1], codes), human_class)


def leaving_one_out(splits: list[Split], generators: Generators | None) -> list[Split]:
    """For each split and each generator that it tests: train without it, and test on it and the humans."""
    if generators is None:
        raise InputError(
            "--leave-one-out needs the two classes human and machine, and a column 'source' that names each "
            f"machine row's generator (at most {MOST_GENERATORS} of them). Add that column, or drop the flag."
        )
    result = []
    for split in splits:
        trained, tested = generators.codes[split.train], generators.codes[split.test]
        for code in np.intersect1d(tested, range(len(generators.names))).tolist():
            train, test = split.train[trained != code], split.test[(tested == code) | (tested == generators.human)]
            if all(np.ptp(split.codes[rows]) for rows in (train, test)):
                result.append(split._replace(train=train, test=test, left_out=code))
    if not result:
        raise InputError(
            f"--leave-one-out has no machine captions to train on without '{generators.names[0]}'. "
            "Add another generator's captions, or drop the flag."
        )
    return result
