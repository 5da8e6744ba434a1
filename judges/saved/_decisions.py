"""What a saved judge finds in some rows (``Assessment``), and how that becomes verdicts (``DecisionRule``)."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embedstore import InputError
from embedstore._arrays.ranges import number_below
from embedstore.text._words import Words

if TYPE_CHECKING:
    import pandas as pd

NO_VERDICT = ""
# Why a row has no verdict, by its code. Any judge declines a blank caption, and the shipped ones the others too.
REASONS = ("", "no words", "not English", "code or an address")
JUDGED, NO_WORDS, NOT_ENGLISH, CODE = range(len(REASONS))
_REASON_TEXTS = np.array(REASONS, object)
# A screen's code for a caption that is a machine's without being scored, and the log-odds that it gets.
BOILERPLATE, BOILERPLATE_LOG_ODDS = len(REASONS), 20.0
_RISK = 0.05  # that the true false positive rate is above the one asked for


class Assessment(NamedTuple):
    """Calibrated ``logits`` of shape ``(n, classes)`` at even odds, with each row's length and reason code.

    ``words`` is 0 where the judge takes no account of length. A row that is declined has logits of NaN.
    """

    logits: np.ndarray
    words: np.ndarray
    reasons: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, words: np.ndarray | None = None) -> "Assessment":
        """The assessment of rows that are all judged."""
        return cls(logits, np.zeros(len(logits), np.int64) if words is None else words, np.zeros(len(logits), np.uint8))

    @classmethod
    def joined(cls, parts: Sequence["Assessment"]) -> "Assessment":
        """The rows of several assessments, one after another."""
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def screened(self, reasons: np.ndarray) -> "Assessment":
        """This assessment without a verdict where there is a reason, and with ``machine`` for boilerplate."""
        logits, stock = np.where(reasons[:, None] == JUDGED, self.logits, np.nan), reasons == BOILERPLATE
        logits[stock], logits[stock, -1] = 0, BOILERPLATE_LOG_ODDS
        return Assessment(logits, self.words, np.where(stock, JUDGED, reasons))

    @property
    def log_odds(self) -> np.ndarray:
        """The log-odds ``(n,)`` of the second class against the first."""
        return self.logits[:, 1] - self.logits[:, 0]

    @property
    def reason_counts(self) -> np.ndarray:
        """How many rows have each code."""
        return np.bincount(self.reasons, minlength=len(REASONS))


# Amends the assessment of some captions, from the words that the judge has split them into.
Rescore = Callable[[Words, Assessment], Assessment] | None


def log_odds_of(logits: np.ndarray, classes: np.ndarray | int) -> np.ndarray:
    """Each row's log-odds of one class against all the others."""
    rows, others = np.arange(len(logits)), logits.copy()
    others[rows, classes] = -np.inf
    return logits[rows, classes] - np.logaddexp.reduce(others, axis=1)


def declined_note(counts: np.ndarray) -> str:
    """The warning about rows without a verdict, from ``Assessment.reason_counts``. It is empty if there are none."""
    if not (total := int(counts[1:].sum())):
        return ""
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in zip(REASONS[1:], counts[1:], strict=True) if count)
    noun, has, are, gets = ("caption", "has", "is", "gets") if total == 1 else ("captions", "have", "are", "get")
    cause = f"{total:,} {noun} " + (f"{has} no words" if total == counts[NO_WORDS] else f"{are} declined ({reasons})")
    return f"{cause}, and {gets} no verdict: the probability is the prior, and the prediction is empty."


class DecisionRule:
    """Turns an assessment into verdicts, under a prior or a limit on false positives.

    ``negatives`` has the first class's held-out log-odds in each band of length, rising. Of two classes, the second
    is predicted where its log-odds are above the cut for the row's length: ``cuts[i]`` holds from ``bands[i]`` words
    on. A declined row gets the prior, and no prediction.
    """

    def __init__(
        self,
        classes: list[Any],
        threshold: float,
        negatives: Sequence[np.ndarray],
        prior: float | None,
        max_fpr: float | None,
        bands: Sequence[int] = (0,),
    ) -> None:
        for argument, share in (("`prior`", prior), ("`max_fpr`", max_fpr)):
            if share is not None:
                number_below(f"{argument}, a share such as 0.05 for 5%,", share, 1, zero=False)
        self.classes, self._bands, self._shift = classes, bands, 0.0 if prior is None else _logit(prior)
        usual = np.full(len(bands), _logit(threshold) - self._shift)
        self.cuts = usual if max_fpr is None else _cuts(negatives, max_fpr, classes[0])

    def probabilities(self, found: Assessment) -> np.ndarray:
        """Probabilities ``(n, classes)``."""
        # With the classes as rows, each step runs along a long axis.
        logits = np.array(found.logits.T, order="C")
        logits[:, found.reasons != JUDGED] = 0
        logits[-1] += self._shift
        odds = np.exp(logits - logits.max(axis=0))
        return (odds / odds.sum(axis=0)).T

    def cuts_at(self, words: np.ndarray) -> np.ndarray:
        """The cut for captions of each of these lengths."""
        return self.cuts[np.searchsorted(self._bands[1:], words, "right")]

    def flagged(self, found: Assessment) -> np.ndarray:
        """Whether each row is called the second of two classes."""
        return found.log_odds > self.cuts_at(found.words)

    def predictions(self, found: Assessment) -> np.ndarray:
        """Each row's label. Where it is declined that is empty, or None if the labels are not text."""
        codes = self.flagged(found) if len(self.classes) == 2 else found.logits.argmax(axis=1)
        declined = [NO_VERDICT] if isinstance(self.classes[0], str) else [None] if found.reasons.any() else []
        return np.array([*self.classes, *declined])[np.where(found.reasons == JUDGED, codes, -1)]

    def verdicts(self, found: Assessment) -> "pd.DataFrame":
        """The columns ``p_machine`` (or a ``p_CLASS`` for each class), ``prediction`` and ``declined_because``."""
        import pandas as pd

        columns = dict(zip([f"p_{name}" for name in self.classes], self.probabilities(found).T, strict=True))
        if self.classes == ["human", "machine"]:
            del columns["p_human"]
        labels = self.predictions(found)
        # Booleans and numbers get a type that allows a missing value, so that all chunks of an output agree.
        typed = labels if isinstance(self.classes[0], str) else pd.array(labels, pd.array(self.classes).dtype)
        return pd.DataFrame(columns | {"prediction": typed, "declined_because": _REASON_TEXTS[found.reasons]})


class MultilabelRule(NamedTuple):
    """Stands in for a ``DecisionRule`` where a row may have any number of the classes, each at odds of its own."""

    classes: list[Any]

    def probabilities(self, found: Assessment) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -np.nan_to_num(found.logits)))

    def predictions(self, found: Assessment) -> np.ndarray:
        """A list of each row's labels."""
        return np.fromiter((list(compress(self.classes, row)) for row in found.logits > 0), object)

    def verdicts(self, found: Assessment) -> "pd.DataFrame":
        """A column ``p_CLASS`` for each class, ``prediction`` and ``declined_because``."""
        import pandas as pd

        table = pd.DataFrame(self.probabilities(found), columns=[f"p_{name}" for name in self.classes])
        return table.assign(prediction=self.predictions(found), declined_because=_REASON_TEXTS[found.reasons])


class NumberRule(NamedTuple):
    """Stands in for a ``DecisionRule`` where the judge predicts a number: that is its assessment's only column."""

    target: str
    classes: Sequence[str] = ()

    def probabilities(self, found: Assessment) -> np.ndarray:
        raise InputError(f"This judge predicts '{self.target}' as a number, and has no probabilities. Use its predict.")

    def predictions(self, found: Assessment) -> np.ndarray:
        """Each row's number, which is NaN where it is declined."""
        return found.logits[:, 0]

    def verdicts(self, found: Assessment) -> "pd.DataFrame":
        """The column ``prediction``."""
        import pandas as pd

        return pd.DataFrame({"prediction": self.predictions(found)})


Rule = DecisionRule | MultilabelRule | NumberRule


def least_rate(n_negatives: int) -> float:
    """The lowest limit on false positives that so many rows support, rounded up to two digits."""
    rate = 1 - _RISK ** (1 / n_negatives)
    unit = 10.0 ** (math.floor(math.log10(rate)) - 1)
    return math.ceil(rate / unit) * unit


def _cuts(negatives: Sequence[np.ndarray], rate: float, name: str) -> np.ndarray:
    """For each band, the lowest held-out score that new rows of the first class exceed at most at ``rate``.

    A band that has too few rows to vouch for the rate gets the cut of all lengths together, or its own highest score.
    """
    n = sum(map(len, negatives))
    if not (overall_rank := _rank_of_cut(n, rate)):
        raise InputError(
            f"`max_fpr={rate:g}` takes {np.ceil(math.log(_RISK) / math.log1p(-rate)):,.0f} held-out {name} rows to "
            f"vouch for, and this judge has {n:,}. Ask for {least_rate(n):g} or more, or train on more {name} rows."
        )
    ranks = np.array([_rank_of_cut(len(scores), rate) for scores in negatives])
    cuts = np.array([scores[-max(rank, 1)] for scores, rank in zip(negatives, ranks, strict=True)], np.float64)
    if not ranks.all():
        highest = np.sort(np.concatenate([scores[-overall_rank:] for scores in negatives]))
        cuts[ranks == 0] = np.maximum(cuts[ranks == 0], highest[-overall_rank])
    return cuts


@lru_cache
def _rank_of_cut(n: int, rate: float) -> int:
    """The largest ``k`` such that, but for ``_RISK``, at most ``rate`` of new scores exceed the k-th highest of n.

    The true rate above it is over ``rate`` if fewer than k scores fell in the top ``rate``, which is a binomial
    tail. That is summed here because importing SciPy's takes longer than ``fast`` may take to start.
    """
    k = np.arange(n - 1)
    log_ratios = np.log((n - k) / (k + 1)) + _logit(rate)
    log_masses = n * math.log1p(-rate) + np.append(0, log_ratios.cumsum())
    return int(np.count_nonzero(np.exp(log_masses).cumsum() <= _RISK))


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
