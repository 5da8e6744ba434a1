"""BLEU, ROUGE-L and CIDEr-D, and the sparse n-gram counts that BLEU and CIDEr share."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ._treebank import tokenise

_LONGEST_NGRAM = 4
Tokens = Sequence[str]
References = Sequence[Sequence[str]]  # the captions of each image
ROUGE_BETA = 1.2
CIDER_SIGMA = 6


class Metric(NamedTuple):
    """A metric of one system, as a formula of terms that add up over images. So any sample of images is quick to score.

    ``terms`` has the shape ``(n_terms, n_images)``. ``formula`` takes sums of them, of the shape ``(n_terms, ...)``.
    """

    terms: np.ndarray
    formula: Callable[[np.ndarray], np.ndarray]

    @property
    def totals(self) -> np.ndarray:
        return self.terms.sum(axis=1, keepdims=True)

    def value(self) -> float:
        return self.formula(self.totals).item()

    def per_image(self) -> np.ndarray:
        return self.formula(self.terms)


def mean_of(scores: np.ndarray) -> Metric:
    """Return the metric that is the mean of a score for each image. An image whose score is NaN does not count."""
    return Metric(np.array([np.nan_to_num(scores), ~np.isnan(scores)], float), _mean_formula)


def _mean_formula(sums: np.ndarray) -> np.ndarray:
    return sums[0] / np.where(sums[1] > 0, sums[1], np.nan)


def caption_metrics(results: Sequence[str], references: References) -> dict[str, Metric]:
    """Return all metrics by name. ``references[i]`` holds the captions of the image that ``results[i]`` describes."""
    result_tokens = [tokenise(caption) for caption in results]
    reference_tokens = [[tokenise(caption) for caption in group] for group in references]
    ngrams = NgramCounts(result_tokens, reference_tokens)
    return {
        **{f"bleu_{n}": metric for n, metric in enumerate(bleu(ngrams), 1)},
        "rouge_l": mean_of(np.array([rouge_l(*image) for image in zip(result_tokens, reference_tokens, strict=True)])),
        "cider": mean_of(cider(ngrams)),
    }


def caption_scores(results: Sequence[str], references: References) -> dict[str, float]:
    """Return the value of each of `caption_metrics` on all the images."""
    return {name: metric.value() for name, metric in caption_metrics(results, references).items()}


class NgramCounts:
    """The n-gram counts of each image's result and references. Each list has a matrix for each n from 1 to 4."""

    def __init__(self, results: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> None:
        n_images, captions = len(results), [*results, *chain.from_iterable(references)]
        lengths = np.array([len(caption) for caption in captions])
        self.result_lengths, self.reference_lengths = lengths[:n_images], lengths[n_images:]
        # The image of each reference.
        self.images = np.repeat(np.arange(n_images), [len(group) for group in references])
        counts = [matrix for matrix, _ in count_ngrams(captions)]
        self.results = [matrix[:n_images] for matrix in counts]
        self.references = [matrix[n_images:] for matrix in counts]
        # For each reference, the counts that it has in common with its image's result.
        self.shared = [matrix[self.images].minimum(matrix[n_images:]) for matrix in counts]


def count_ngrams(captions: Sequence[Tokens]) -> Iterator[tuple[csr_array, np.ndarray]]:
    """Yield for each n a sparse matrix of counts, with a row for each caption and a column for each n-gram.

    With it comes a place where each n-gram starts, counted in words through all the captions.
    """
    lengths = np.array([len(caption) for caption in captions])
    words, spellings = pd.factorize(np.fromiter(chain.from_iterable(captions), object))
    caption_of_word = np.repeat(np.arange(len(captions)), lengths)
    starts, grams = np.arange(len(words)), np.zeros(len(words), np.int64)
    words_left = np.cumsum(lengths)[caption_of_word] - starts
    for n in range(_LONGEST_NGRAM):
        # An n-gram is numbered from the number of its first n - 1 words and that of its last.
        fits = words_left[starts] > n
        starts = starts[fits]
        grams, distinct = pd.factorize(grams[fits] * len(spellings) + words[starts + n])
        places = np.empty(len(distinct), np.int64)
        places[grams] = starts
        yield csr_array((np.ones(len(grams)), (caption_of_word[starts], grams)), (len(captions), len(places))), places


def bleu(ngrams: NgramCounts) -> list[Metric]:
    """Return corpus BLEU-1 to 4.

    The brevity penalty takes the reference length that is closest to each result's, or the shorter of two.
    """
    lengths, images, matches = ngrams.reference_lengths, ngrams.images, []
    for shared in ngrams.shared:
        # An n-gram of a result matches as often as it does in the one reference that shares it most.
        cells, width = shared.tocoo(), shared.shape[1]
        highest = pd.Series(cells.data).groupby(images[cells.row] * width + cells.col, sort=False).max()
        matches.append(np.bincount(highest.index.to_numpy() // width, highest.to_numpy(), minlength=images[-1] + 1))
    offered = [counts.sum(axis=1) for counts in ngrams.results]
    order = np.lexsort((lengths, abs(lengths - ngrams.result_lengths[images]), images))
    closest = lengths[order[np.unique(images, return_index=True)[1]]]
    return [
        Metric(np.array([ngrams.result_lengths, closest, *matches[:n], *offered[:n]], float), _bleu_formula)
        for n in range(1, _LONGEST_NGRAM + 1)
    ]


def _bleu_formula(sums: np.ndarray) -> np.ndarray:
    length, reference_length, (matches, offered) = sums[0], sums[1], np.split(sums[2:], 2)
    # The two small constants are the COCO evaluation's guards against zero.
    brevity = np.exp(np.minimum(0, 1 - (reference_length + 1e-9) / (length + 1e-15)))
    return brevity * np.power(np.prod((matches + 1e-15) / (offered + 1e-9), axis=0), 1 / len(matches))


def cider(ngrams: NgramCounts) -> np.ndarray:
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
    """Return one image's ROUGE-L: the F-measure of the best precision and the best recall among its references.

    To find a longest common subsequence, a row of the usual dynamic programming table is kept in one integer, with a
    zero bit wherever the row steps up. ``places`` maps each of the result's words to a bit mask of its positions.
    """
    places: dict[str, int] = {}
    for place, word in enumerate(result):
        places[word] = places.get(word, 0) | 1 << place
    ones, precision, recall = (1 << len(result)) - 1, 0.0, 0.0
    for reference in references:
        row = ones
        for word in reference:
            if word in places:
                matched = row & places[word]
                row = (row + matched) | (row - matched)
        if common := len(result) - (row & ones).bit_count():
            precision, recall = max(precision, common / len(result)), max(recall, common / len(reference))
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision) if recall else 0.0
