"""BLEU, ROUGE-L and CIDEr-D, and the sparse n-gram counts that BLEU and CIDEr share."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ._treebank import tokenise

_LONGEST_NGRAM = 4
Tokens = Sequence[str]
ROUGE_BETA = 1.2
CIDER_SIGMA = 6


def caption_scores(results: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Return all metrics by name. ``references[i]`` holds the captions of the image that ``results[i]`` describes."""
    result_tokens = [tokenise(caption) for caption in results]
    reference_tokens = [[tokenise(caption) for caption in group] for group in references]
    ngrams = Ngrams(result_tokens, reference_tokens)
    return {
        **{f"bleu_{n}": float(value) for n, value in enumerate(bleu(ngrams), 1)},
        "rouge_l": float(np.mean([rouge_l(*image) for image in zip(result_tokens, reference_tokens, strict=True)])),
        "cider": float(cider(ngrams).mean()),
    }


class Ngrams:
    """The n-gram counts of each image's result and references. Each list has a matrix for each n from 1 to 4."""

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
            result[self.images].minimum(reference)
            for result, reference in zip(self.results, self.references, strict=True)
        ]


def _counts(captions: Sequence[Tokens], lengths: np.ndarray) -> Iterator[csr_array]:
    """Yield for each n a sparse matrix of counts, with a row for each caption and a column for each n-gram."""
    words, spellings = pd.factorize(np.fromiter(chain.from_iterable(captions), object))
    caption_of_word = np.repeat(np.arange(len(captions)), lengths)
    starts, grams = np.arange(len(words)), np.zeros(len(words), np.int64)
    words_left = np.cumsum(lengths)[caption_of_word] - starts
    for n in range(_LONGEST_NGRAM):
        # An n-gram is numbered from the number of its first n - 1 words and that of its last.
        fits = words_left[starts] > n
        starts = starts[fits]
        grams, distinct = pd.factorize(grams[fits] * len(spellings) + words[starts + n])
        yield csr_array((np.ones(len(grams)), (caption_of_word[starts], grams)), (len(captions), len(distinct)))


def bleu(ngrams: Ngrams) -> np.ndarray:
    """Return corpus BLEU-1 to 4.

    The brevity penalty takes the reference length that is closest to each result's, or the shorter of two.
    """
    matches = np.array([_max_by_image(shared, ngrams.images).sum() for shared in ngrams.shared])
    offered = np.array([counts.sum() for counts in ngrams.results])
    lengths, images = ngrams.reference_lengths, ngrams.images
    order = np.lexsort((lengths, abs(lengths - ngrams.result_lengths[images]), images))
    closest = lengths[order[np.unique(images, return_index=True)[1]]]
    # The two small constants are the COCO evaluation's guards against zero.
    brevity = np.exp(min(0, 1 - (closest.sum() + 1e-9) / (ngrams.result_lengths.sum() + 1e-15)))
    return brevity * np.cumprod((matches + 1e-15) / (offered + 1e-9)) ** (1 / np.arange(1, _LONGEST_NGRAM + 1))


def _max_by_image(counts: csr_array, images: np.ndarray) -> pd.Series:
    """Return each n-gram's highest count among the references of each image."""
    cells = counts.tocoo()
    return pd.Series(cells.data).groupby(images[cells.row] * counts.shape[1] + cells.col, sort=False).max()


def cider(ngrams: Ngrams) -> np.ndarray:
    """Return each image's CIDEr-D. An n-gram weighs less the more of these images have it in their references."""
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
    similarities = cosines / _LONGEST_NGRAM * np.exp(-(gaps**2) / (2 * CIDER_SIGMA**2))
    return 10 * (by_image @ similarities) / np.bincount(images)


def rouge_l(result: Tokens, references: Sequence[Tokens]) -> float:
    """Return one image's ROUGE-L: the F-measure of the best precision and the best recall among its references."""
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
    """Return the length of the longest common subsequence of a result and a reference.

    ``places`` maps each of the result's ``length`` words to a bit mask of its positions. A row of the usual dynamic
    programming table is kept in one integer, with a zero bit wherever the row steps up.
    """
    row = ones = (1 << length) - 1
    for word in reference:
        if word in places:
            matched = row & places[word]
            row = (row + matched) | (row - matched)
    return length - (row & ones).bit_count()
