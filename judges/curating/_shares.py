"""The share of captions that machines wrote, estimated from a judge's scores and from what is known of its errors.

The estimates work on ``counts``, an array ``(bands, bins)`` of how many captions of each length got each score.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from ..saved._lengths import left_out_writers
from ._reference import DRIFTED, LEAST_OF_EACH, PLAIN, Contrast

BANDS = (1, 8, 15, 25, 40, 80)  # the least words of each band of length
EDGES = np.linspace(-8, 8, 33)  # of the bins of log-odds. These and the bands are as in a shipped judge's record.
FIRST_FLAGGED = int(np.searchsorted(EDGES, 0, "right"))  # the first bin above even odds
_DRAWS = 4000
_TAILS = (0.025, 0.975)
_Z = ndtri(_TAILS[1])
# Scores are compared at the log-odds from -3 to 3. How far beyond those they go says little about who wrote them.
_CUTS = np.flatnonzero(np.abs(EDGES) <= 3)
# How far a new writer's scores may lie from those of a known one, in standard deviations of the scores, and the
# logarithm of how much wider they may be. People get more room, as they differ more.
_SHIFTS, _STRETCH = {"human": 0.45, "machine": 0.3}, 0.15
# Even the right writers miss the data's cumulative shares by about this much.
_TOLERANCE = 0.02
# Captions that share a photo or a writer are not independent, so a mean of them varies more than their number says.
_DESIGN_EFFECT = 1.25
# Of machines' captions, the judge flags at least the first share. Even where they stand well apart from people's, up to
# the second share pass for plain people's.
_FLAGGED_MACHINES, _HIDDEN_MACHINES = 0.6, 0.15
_PROBABILITIES = expit(np.append(EDGES, 8.5) - 0.25)  # in the middle of each bin


class Share(NamedTuple):
    """An estimate and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    def widened(self, by: float, drawn: int, fraction: float) -> "Share":
        """This share of ``drawn`` rows, widened ``by`` so much, for all rows, of which they are a random fraction."""
        # Wilson's interval, which stays open at 0 and 1, with the correction for a finite population.
        k = _Z**2 * (1 - fraction) / drawn
        centre = (self.value + k / 2) / (1 + k)
        half = np.sqrt(k * self.value * (1 - self.value) + k**2 / 4) / (1 + k)
        below = np.hypot(self.value - self.low + by, self.value - centre + half)
        above = np.hypot(self.high - self.value + by, centre + half - self.value)
        return Share(self.value, max(0, self.value - below), min(1, self.value + above))


class WriterErrors:
    """Estimates a share when the data's writers are unknown, from writers that the judge was not trained on.

    Thousands of plausible pairs of a human and a machine writer are drawn around the known ones. Each pair explains
    the data's scores best at some share. The interval spans the shares of the pairs that explain them well. So it is
    narrow where the scores fall into two heaps, and wide where people who write like machines would look the same
    as machines that write like people.

    ``training`` is the judge's record. One that ``train`` made has only its two held-out rates, which stand for one
    person and one machine.
    """

    def __init__(self, training: Mapping[str, Any], classes: Sequence[str] = tuple(_SHIFTS)) -> None:
        self._training, self._pairs = training, dict[int, _Pairs]()
        self._names = dict(zip(_SHIFTS, classes, strict=True))
        self._cuts = _CUTS if "left_out" in training else np.array([FIRST_FLAGGED - 1])

    def estimate(self, counts: np.ndarray) -> Share:
        """The share in ``counts``. The same writers may be in all bands, so the bands' errors add up in full."""
        bands = np.flatnonzero(counts.any(axis=1)).tolist()
        for band in set(bands) - set(self._pairs):
            self._pairs[band] = _Pairs({label: self._known(band, label) for label in _SHIFTS}, seed=band)
        shares = [self._pairs[band].estimate(self._merged(counts[band])) for band in bands]
        return Share(*np.average(shares, axis=0, weights=counts.sum(axis=1)[bands]))

    def notes(self, counts: np.ndarray) -> list[str]:
        """What the estimate rests on."""
        known = "writers that it never saw" if "left_out" in self._training else "the rows that `train` held out"
        cure = "To narrow the interval, pass rows of known origin from the same source as `reference`."
        return [f"The correction uses the judge's errors on {known}. {cure}"]

    def _known(self, band: int, label: str) -> np.ndarray:
        """The histograms of the writers with this label, in this band or else in the nearest that has any."""
        if "left_out" not in self._training:
            rates = self._training["held_out"]
            flagged = rates["false_positive_rate"] if label == "human" else 1 - rates["false_negative_rate"]
            return self._training["classes"][self._names[label]] * np.array([[1 - flagged, flagged]])
        writers = left_out_writers(self._training["left_out"], label, band)
        # A machine whose long captions mostly pass for people's would fit any data at any share, so none is covered.
        if label == "machine" and BANDS[band] >= 40:
            writers = [writer for writer in writers if writer["flagged"] > writer["n"] / 2]
        return self._merged(np.array([writer["histogram"] for writer in writers]))

    def _merged(self, histograms: np.ndarray) -> np.ndarray:
        """Histograms with only the bins between the cuts."""
        return np.add.reduceat(histograms, [0, *self._cuts + 1], axis=-1)


class _Pairs:
    """Pairs of a person and a machine, drawn around the histograms of the ``known`` writers of each label."""

    def __init__(self, known: Mapping[str, np.ndarray], seed: int) -> None:
        rng = np.random.default_rng(seed)
        writers = np.array([_new_writers(histograms, label, rng) for label, histograms in known.items()])
        self._people, self._gaps = writers[0], writers[1] - writers[0]
        self._slopes = self._gaps / (np.square(self._gaps).sum(axis=1, keepdims=True) + 1e-12)
        # A least-squares share is a mean over the captions, in which each counts by the slopes above its score.
        values, masses = self._slopes[:, ::-1].cumsum(axis=1)[:, ::-1], np.diff(writers, prepend=0)
        self._variances = np.maximum((masses * values**2).sum(axis=2) - (masses * values).sum(axis=2) ** 2, 0)
        self._noise = rng.standard_normal(_DRAWS)

    def estimate(self, histogram: np.ndarray) -> Share:
        n = histogram.sum()
        seen = histogram.cumsum()[:-1] / n
        best = np.einsum("ij,ij->i", seen - self._people, self._slopes)
        shares = best.clip(0, 1)
        misfits = np.square(seen - self._people - shares[:, None] * self._gaps).sum(axis=1)
        # Some misfit is chance. And if no pair fits, the data's writers are like none of them, so misfit says less.
        allowed = _TOLERANCE**2 + 2 * (seen @ (1 - seen) + 1 / n) / n + np.quantile(misfits, 0.01)
        weights = np.exp(-misfits / allowed / 2)
        errors = np.sqrt(((1 - shares) * self._variances[0] + shares * self._variances[1] + 1 / n) / n)
        # Each end is measured from a share that is possible, so that the interval never shrinks to a point at 0 or 1.
        low, high = (
            np.quantile(start + errors * self._noise, tail, weights=weights, method="inverted_cdf").clip(0, 1)
            for start, tail in zip((np.minimum(best, 1), np.maximum(best, 0)), _TAILS, strict=True)
        )
        middle = np.quantile(shares, 0.5, weights=weights, method="inverted_cdf")
        return Share(middle, min(low, middle), max(high, middle))


class ReferenceErrors:
    """Estimates a share from labelled rows of the same domain, whose ``counts`` are ``(2, bands, bins)``.

    The data's mean probability lies between the mean of the reference's people and that of its machines, and its
    place there is the share. Lengths that the reference lacks are left to ``fallback``.
    """

    def __init__(self, counts: np.ndarray, fallback: WriterErrors) -> None:
        self._counts, self._fallback = counts, fallback

    def estimate(self, counts: np.ndarray) -> Share:
        """The share in ``counts``. If the reference cannot explain their scores, the interval spans both methods'."""
        covered, parts = self._covered(counts), np.zeros(3)
        if covered.any():
            share, fits = self._solve(covered)
            other = share if fits else self._fallback.estimate(covered)
            parts += covered.sum() * np.array([share.value, min(share.low, other.low), max(share.high, other.high)])
        if (rest := counts - covered).any():
            parts += rest.sum() * np.array(self._fallback.estimate(rest))
        return Share(*parts / counts.sum())

    def notes(self, counts: np.ndarray) -> list[str]:
        """What the estimate rests on, and where the reference falls short."""
        covered = self._covered(counts)
        people, machines = self._counts[..., FIRST_FLAGGED:].sum(axis=(1, 2)) / self._counts.sum(axis=(1, 2))
        notes = [
            f"The correction uses the reference, where the judge flags {people:.0%} of one class and {machines:.0%} of "
            "the other. It holds if the data's rows of each class, in each group too, are like those."
        ]
        if (lacking := 1 - covered.sum() / counts.sum()) > 0.02:
            notes.append(f"{lacking:.0%} of the captions have lengths that the reference lacks. Add some to it.")
        if covered.any() and not self._solve(covered)[1]:
            notes.append("No mixture of the reference's two sides scores as the data does, so the interval is widened.")
        return notes

    def _covered(self, counts: np.ndarray) -> np.ndarray:
        """The counts at the lengths that the reference has too, provided that it has enough of both labels there."""
        sizes = self._counts.sum(axis=2)
        bands = counts.any(axis=1) & sizes.any(axis=0)
        has_enough = sizes[:, bands].sum(axis=1).min() >= LEAST_OF_EACH
        return np.where(bands[:, None] & has_enough, counts, 0)

    def _solve(self, counts: np.ndarray) -> tuple[Share, bool]:
        n, sizes = counts.sum(), self._counts.sum(axis=2)
        seen, lengths, value = counts.sum(axis=0) / n, sizes / sizes.sum(axis=1, keepdims=True), 0.5
        # The reference is weighted to the data's lengths. The weights depend on the share, and settle in a few turns.
        for _ in range(10):
            expected = np.clip([1 - value, value], 0.02, 0.98) @ lengths
            weights = np.divide(counts.sum(axis=1), expected, out=np.zeros(len(BANDS)), where=expected > 0)
            scores = weights @ self._counts / (sizes @ weights)[:, None]
            human, machine = means = scores @ _PROBABILITIES
            value = float(np.clip((seen @ _PROBABILITIES - human) / (machine - human or 1e-9), 0, 1))
        effective = (sizes @ weights) ** 2 / (sizes @ weights**2)
        # One more caption, wrongly judged, stands for the errors that a small reference happens not to show.
        variances = _DESIGN_EFFECT * (scores @ _PROBABILITIES**2 - means**2) + 1 / effective

        # The interval holds each share at which the data's mean would be no surprise (Fieller's method). Distances
        # are taken from the nearest share that is possible, so that the interval never shrinks to a point.
        tried = np.linspace(0, 1, 2001)
        mixtures = np.column_stack([1 - tried, tried])
        spread = np.sqrt(mixtures**2 @ (variances / effective) + mixtures @ variances / n)
        possible = [value, *tried[np.abs((tried - value) * (machine - human)) <= _Z * spread]]

        mixture = np.array([1 - value, value])
        distance = np.abs(np.cumsum(seen - mixture @ scores)).max()
        fits = distance <= _TOLERANCE + 1.63 * np.sqrt(1 / n + mixture**2 @ (1 / effective))  # Kolmogorov's, at 1%
        return Share(value, min(possible), max(possible)), bool(fits)


class PeopleErrors:
    """Estimates a share from a reference of people alone, whose ``counts`` are of the scores that ``contrast`` gave.

    Hardly any machine scores as low as most people do. So the captions down there, over the share of the reference's
    that are, count the data's people, and the rest are machines. Each length is counted by itself.
    """

    def __init__(self, counts: np.ndarray, contrast: Contrast) -> None:
        self._contrast, self._size = contrast, counts.sum()
        self._low_bins = np.abs(counts.sum(axis=0).cumsum() / self._size - PLAIN).argmin() + 1
        low = counts[:, : self._low_bins].sum(axis=1)
        # A length of which the reference has little gets the rate of all lengths.
        self._rates, self._sizes = (low + 20 * PLAIN) / (counts.sum(axis=1) + 20), counts.sum(axis=1) + 20
        # Scores that overlap people's reach further down too. So for each machine that is counted but scores below the
        # highest hundredth of people, another may be hidden. That covers normal heaps just over a deviation apart.
        self._hidden = max(_HIDDEN_MACHINES, 1 - (contrast.caught(np.quantile(contrast.people, 0.99)) or 0))

    def estimate(self, counts: np.ndarray) -> Share:
        people, n, found = counts[:, : self._low_bins].sum(axis=1) / self._rates, counts.sum(), self._contrast
        variance = (1 / self._rates - 1) @ (people + people**2 / self._sizes) + 1
        value, error = float(np.clip(1 - people.sum() / n, 0, 1)), _Z * np.sqrt(_DESIGN_EFFECT * variance) / n
        low = max(0, value - error - found.doubt) * min(1, found.confirmed / _FLAGGED_MACHINES)
        return Share(value, low, min(1, value * (1 + self._hidden) + error + found.excess + found.doubt / 2))

    def notes(self, counts: np.ndarray) -> list[str]:
        """What the estimate rests on, and whether the reference has drifted."""
        basis = (
            f"The reference's {self._size:,} captions are taken to be all by people, and the judge has learned how the "
            "data differs from them. Each group is assumed to have people like those. Machines that neither the judge "
            "nor their choice of words sets apart cannot be counted."
        )
        return [basis, f"{DRIFTED}, so the interval is widened."] if self._contrast.doubt else [basis]


def _new_writers(histograms: np.ndarray, label: str, rng: np.random.Generator) -> np.ndarray:
    """Cumulative shares ``(draws, cuts)``, each of a blend of two known writers whose scores are moved a little."""
    chosen = histograms[rng.integers(len(histograms), size=2 * _DRAWS)]
    # Drawn from the posterior, so that a writer with few captions is known only roughly.
    cumulative = rng.standard_gamma(chosen + 1 / chosen.shape[1]).cumsum(axis=1)
    normal = ndtri((cumulative[:, :-1] / cumulative[:, -1:]).clip(1e-6, 1 - 1e-6))
    shifts, stretches = rng.standard_normal((2, 2 * _DRAWS, 1))
    first, second = np.split(ndtr((normal + _SHIFTS[label] * shifts) * np.exp(_STRETCH * stretches)), 2)
    return first + rng.beta(0.3, 0.3, (_DRAWS, 1)) * (second - first)
