"""What gives a system away: the phrases that it overuses and avoids against people, and its habits beside theirs.

Phrases are ranked by the z-score of their log-odds ratio under an informative Dirichlet prior (Monroe, Colaresi and
Quinn, 2008). One is listed only if a binomial test, corrected for all the phrases tried, tells it from chance.
Uses of a phrase within one caption are not independent, so both statistics discount them.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack
from scipy.special import betainc

from ._metrics import count_ngrams
from ._treebank import BRACKETS, tokenise

Giveaways = dict[str, Any]
_MOST_PHRASES = 8
_FEWEST_USES = 5  # by a system and people together, for a phrase to be tried
_PRIOR_SHARE = 0.1  # the prior is both sides' text together, at this weight
_FALSE_ALARMS = 0.05  # the chance that any phrase is listed for a system that writes as people do
_NEARLY_ALL = 0.75  # a longer phrase stands for a part of it if it has this share of the part's uses
_EXAMPLE_WORDS = 24
_REPEATED_WORDS = 3
# Each habit's heading and format.
HABITS = {
    "mean_words": ("words", "{:.1f}"),
    "sd_words": ("spread", "{:.1f}"),
    "vocabulary": ("vocabulary", "{:,}"),
    "duplicates": ("duplicates", "{:.1%}"),
    "repeats_itself": ("repeats itself", "{:.1%}"),
}
HABITS_LEGEND = (
    "words, spread: the mean and the standard deviation of a caption's length. vocabulary: distinct words.",
    "duplicates: captions that repeat an earlier one. repeats itself: captions with the same three words twice.",
)


def find_giveaways(
    captions: Sequence[str], images: np.ndarray, people: np.ndarray, systems: Mapping[str, np.ndarray], seed: int
) -> dict[str, Giveaways]:
    """Return each system's ``overuses`` and ``avoids``, its ``habits``, and ``people``'s habits in as many captions.

    ``images`` numbers each caption's image. ``people`` and each of ``systems`` are places in ``captions``. A system is
    set against people on the images that both describe, so that subjects are not taken for style. If people describe
    under half of its images, all captions count, and ``same_images`` is false.
    """
    counts, found = _PhraseCounts(captions), {}
    shuffled = np.random.default_rng(seed).permutation(people)
    for name, own in systems.items():
        shared, theirs = np.isin(images[own], images[people]), shuffled
        if same_images := bool(shared.mean() >= 0.5):
            own, theirs = own[shared], shuffled[np.isin(images[shuffled], images[own])]
        # Vocabulary and duplicates grow with the captions, so habits take equally many, spread over the images.
        size = min(len(own), len(theirs))
        found[name] = {
            **counts.telling_phrases(own, np.sort(theirs)),
            "habits": counts.habits(_spread_over_images(own, images)[:size]),
            "people": counts.habits(_spread_over_images(theirs, images)[:size]),
            "same_images": same_images,
        }
    return found


def _spread_over_images(rows: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Reorder rows so that every image has its first before any has its second."""
    return rows[np.argsort(pd.Series(rows).groupby(images[rows]).cumcount().to_numpy(), kind="stable")]


class _Side(NamedTuple):
    """The captions of a system or of people, their words in all, and their uses of each phrase."""

    rows: np.ndarray
    n_words: int
    uses: np.ndarray


class _PhraseCounts:
    """Captions, and how often each uses each phrase of one to four words."""

    def __init__(self, captions: Sequence[str]) -> None:
        brackets = set(BRACKETS.values())
        self._captions = captions
        self._tokens = [tuple(word for word in tokenise(caption) if word not in brackets) for caption in captions]
        self._lengths = np.array([*map(len, self._tokens)])
        counts, starts = zip(*count_ngrams(self._tokens), strict=True)
        self._unigrams = counts[0]
        self._repeats_itself = (counts[_REPEATED_WORDS - 1] > 1).sum(axis=1) > 0
        uses = csr_array(hstack(counts, "csr"))
        common = np.flatnonzero(uses.sum(axis=0) >= _FEWEST_USES)
        self._uses = uses[:, common]
        self._holders = self._uses.T.tocsr()
        words, sizes = [*chain.from_iterable(self._tokens)], np.repeat([1, 2, 3, 4], [*map(len, starts)])
        spans = zip(np.concatenate(starts)[common], sizes[common], strict=True)
        self._phrases = [tuple(words[start : start + size]) for start, size in spans]

    def habits(self, rows: np.ndarray) -> dict[str, float]:
        return {
            "n_captions": len(rows),
            "mean_words": float(self._lengths[rows].mean()),
            "sd_words": float(self._lengths[rows].std()),
            "vocabulary": len(np.unique(self._unigrams[rows].indices)),
            "duplicates": 1 - len({self._tokens[row] for row in rows}) / len(rows),
            "repeats_itself": float(self._repeats_itself[rows].mean()),
        }

    def telling_phrases(self, system_rows: np.ndarray, people_rows: np.ndarray) -> dict[str, list[dict[str, Any]]]:
        """Return the phrases that a system ``overuses`` and ``avoids``, the most telling first."""
        sides = system_rows, people_rows
        system, people = (_Side(rows, int(self._lengths[rows].sum()), self._uses[rows].sum(axis=0)) for rows in sides)
        tried = np.flatnonzero(system.uses + people.uses >= _FEWEST_USES)
        found: dict[str, list[dict[str, Any]]] = {"overuses": [], "avoids": []}
        if not (len(tried) and system.n_words and people.n_words):
            return found
        # How many uses make one independent one: 1 if no caption repeats the phrase, and 50 for one loop of 50.
        squares = self._uses[np.concatenate(sides)].power(2).sum(axis=0)
        burst = squares[tried] / (system.uses + people.uses)[tried]
        for kind, more, fewer, sign in (("overuses", system, people, 1), ("avoids", people, system, -1)):
            # The binomial tail, if each use fell to a side in proportion to its words.
            share = more.n_words / (more.n_words + fewer.n_words)
            chance = betainc(more.uses[tried] / burst, fewer.uses[tried] / burst + 1, share)
            telling = chance < _FALSE_ALARMS / (2 * len(tried))
            scores = _log_odds_z(more, fewer, tried[telling]) / np.sqrt(burst[telling])
            z = dict(zip(tried[telling].tolist(), scores.tolist(), strict=True))
            ranked = sorted(z, key=lambda phrase: (-z[phrase], self._phrases[phrase]))
            for phrase, holders in self._distinct(ranked, more).items():
                rate, people_rate = (1000 * float(side.uses[phrase]) / side.n_words for side in (system, people))
                figures = {"z": sign * z[phrase], "rate": rate, "people_rate": people_rate}
                text, example = " ".join(self._phrases[phrase]), self._example(phrase, holders)
                found[kind].append({"phrase": text, **figures, "example": example})
        return found

    def _distinct(self, ranked: list[int], side: _Side) -> dict[int, set[int]]:
        """Return the first few phrases in their ranked order, each with the side's captions that hold it.

        A phrase gives way to a longer one that has nearly all its uses, as "shows" does to "the image shows". It is
        passed over if it shares a word and most of its captions with an earlier one.
        """
        kept: dict[int, set[int]] = {}
        among, texts = set(side.rows.tolist()), {phrase: f" {' '.join(self._phrases[phrase])} " for phrase in ranked}
        for part in ranked:
            wholes = [p for p in ranked if texts[part] in texts[p] and side.uses[p] >= _NEARLY_ALL * side.uses[part]]
            phrase = max(wholes, key=lambda whole: len(self._phrases[whole]))
            words, holders = set(self._phrases[phrase]), among.intersection(self._holders[[phrase]].indices.tolist())
            related = (others for other, others in kept.items() if words.intersection(self._phrases[other]))
            if not any(2 * len(holders & others) > max(len(holders), len(others)) for others in related):
                kept[phrase] = holders
            if len(kept) == _MOST_PHRASES:
                break
        return {phrase: kept[phrase] for phrase in ranked if phrase in kept}

    def _example(self, phrase: int, holders: set[int]) -> str:
        """Return a caption of middling length that holds the phrase. A long one is cut to the words around it."""
        row = sorted(holders, key=lambda row: (self._lengths[row], self._captions[row]))[len(holders) // 2]
        pieces, words = self._captions[row].split(), self._phrases[phrase]
        place = next(n for n in range(self._lengths[row]) if self._tokens[row][n : n + len(words)] == words)
        tokens_so_far = np.cumsum([len(tokenise(piece)) for piece in pieces])
        middle = int(np.searchsorted(tokens_so_far, place, "right"))
        start = max(0, min(middle - _EXAMPLE_WORDS // 2, len(pieces) - _EXAMPLE_WORDS))
        stop = start + _EXAMPLE_WORDS
        before, after = "... " if start else "", " ..." if stop < len(pieces) else ""
        return before + " ".join(pieces[start:stop]) + after


def _log_odds_z(a: _Side, b: _Side, phrases: np.ndarray) -> np.ndarray:
    """Return the z-score of each phrase's log-odds ratio, which is positive where ``a`` uses it more."""
    prior, prior_words = _PRIOR_SHARE * (a.uses + b.uses)[phrases], _PRIOR_SHARE * (a.n_words + b.n_words)
    uses = np.array([side.uses[phrases] + prior for side in (a, b)])
    log_odds = np.log(uses / (np.array([[a.n_words], [b.n_words]]) + prior_words - uses))
    return (log_odds[0] - log_odds[1]) / np.sqrt((1 / uses).sum(axis=0))
