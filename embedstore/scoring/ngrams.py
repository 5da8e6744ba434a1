"""Every caption's n-gram counts, as sparse matrices that BLEU and CIDEr share."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

LONGEST = 4
Tokens = Sequence[str]


class Ngrams:
    """One result for each image, against that image's references. Lists run over n from 1 to 4."""

    def __init__(self, results: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> None:
        n_images, captions = len(results), [*results, *chain.from_iterable(references)]
        lengths = np.array([len(caption) for caption in captions])
        self.result_lengths, self.reference_lengths = lengths[:n_images], lengths[n_images:]
        # The image of each reference.
        self.images = np.repeat(np.arange(n_images), [len(group) for group in references])
        counts = list(_counts(captions, lengths))
        self.results = [matrix[:n_images] for matrix in counts]
        self.references = [matrix[n_images:] for matrix in counts]
        # For each reference, the counts that it has in common with its image's result.
        self.shared = [
            ours[self.images].minimum(theirs) for ours, theirs in zip(self.results, self.references, strict=True)
        ]


def _counts(captions: Sequence[Tokens], lengths: np.ndarray) -> Iterator[csr_array]:
    words, spellings = pd.factorize(np.fromiter(chain.from_iterable(captions), object))
    owners = np.repeat(np.arange(len(captions)), lengths)
    starts, grams = np.arange(len(words)), np.zeros(len(words), np.int64)
    room = np.cumsum(lengths)[owners] - starts
    for n in range(LONGEST):
        # An n-gram is numbered from the number of its first n - 1 words and that of its last.
        fits = room[starts] > n
        starts = starts[fits]
        grams, distinct = pd.factorize(grams[fits] * len(spellings) + words[starts + n])
        yield csr_array((np.ones(len(grams)), (owners[starts], grams)), (len(captions), len(distinct)))
