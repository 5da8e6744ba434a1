"""Every caption's n-gram counts, as sparse matrices that BLEU and CIDEr share.

BLEU, ROUGE-L and CIDEr-D.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ._treebank import tokenise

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


ROUGE_BETA = 1.2
CIDER_SIGMA = 6


def caption_scores(results: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    return corpus_scores([*map(tokenise, results)], [[*map(tokenise, group)] for group in references])


def corpus_scores(results: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> dict[str, float]:
    """``references[i]`` holds at least one caption of the image that ``results[i]`` describes."""
    ngrams = Ngrams(results, references)
    return {
        **{f"bleu_{n}": float(value) for n, value in enumerate(bleu(ngrams), 1)},
        "rouge_l": float(np.mean([rouge_l(*image) for image in zip(results, references, strict=True)])),
        "cider": float(cider(ngrams).mean()),
    }


def bleu(ngrams: Ngrams) -> np.ndarray:
    """Corpus BLEU-1 to 4. The brevity penalty takes each image's closest reference length, the shorter of two."""
    matches = np.array([_most_by_image(shared, ngrams.images).sum() for shared in ngrams.shared])
    offered = np.array([counts.sum() for counts in ngrams.results])
    lengths, images = ngrams.reference_lengths, ngrams.images
    order = np.lexsort((lengths, abs(lengths - ngrams.result_lengths[images]), images))
    closest = lengths[order[np.unique(images, return_index=True)[1]]]
    # The two small constants are the COCO evaluation's guards against zero.
    brevity = np.exp(min(0, 1 - (closest.sum() + 1e-9) / (ngrams.result_lengths.sum() + 1e-15)))
    return brevity * np.cumprod((matches + 1e-15) / (offered + 1e-9)) ** (1 / np.arange(1, LONGEST + 1))


def _most_by_image(counts: csr_array, images: np.ndarray) -> pd.Series:
    cells = counts.tocoo()
    return pd.Series(cells.data).groupby(images[cells.row] * counts.shape[1] + cells.col, sort=False).max()


def cider(ngrams: Ngrams) -> np.ndarray:
    """Each image's CIDEr-D. An n-gram's weight falls with the number of these images whose references have it."""
    images, n_images = ngrams.images, len(ngrams.result_lengths)
    by_image = csr_array((np.ones(len(images)), (images, np.arange(len(images)))))
    cosines = np.zeros(len(images))
    for results, references, shared in zip(ngrams.results, ngrams.references, ngrams.shared, strict=True):
        frequencies = np.bincount((by_image @ references).indices, minlength=references.shape[1])
        squared_weights = np.log(n_images / np.maximum(1, frequencies)) ** 2
        norms = np.sqrt((results.power(2) @ squared_weights)[images] * (references.power(2) @ squared_weights))
        cosines += (shared * references) @ squared_weights / np.where(norms, norms, 1)
    # The COCO evaluation measures a caption's length in bigrams.
    gaps = np.maximum(1, ngrams.result_lengths)[images] - np.maximum(1, ngrams.reference_lengths)
    similarities = cosines / LONGEST * np.exp(-(gaps**2) / (2 * CIDER_SIGMA**2))
    return 10 * (by_image @ similarities) / np.bincount(images)


def rouge_l(result: Tokens, references: Sequence[Tokens]) -> float:
    """The F-measure of the best precision and the best recall, which may come from two references."""
    places: dict[str, int] = {}
    for place, word in enumerate(result):
        places[word] = places.get(word, 0) | 1 << place
    common = [_longest_common(places, len(result), reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(result)
    recall = max(length / len(reference) for length, reference in zip(common, references, strict=True) if length)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def _longest_common(places: dict[str, int], length: int, reference: Tokens) -> int:
    """A row of the usual table is kept in one integer, with a zero bit wherever it steps up."""
    row = ones = (1 << length) - 1
    for word in reference:
        if word in places:
            matched = row & places[word]
            row = (row + matched) | (row - matched)
    return length - (row & ones).bit_count()
