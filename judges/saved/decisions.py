"""From logits at even odds to probabilities and predictions, given a prior or a limit on false positives."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit, softmax
from scipy.stats import binom

from embedstore.errors import InputError

RISK = 0.05  # that the true false positive rate is above the one asked for
NO_VERDICT = ""


@dataclass(frozen=True)
class Rule:
    """Of two classes, the second is predicted where its log-odds at even odds are above ``cut``."""

    classes: list[str]
    shift: float
    cut: float

    @classmethod
    def of(
        cls, classes: list[str], threshold: float, negatives: np.ndarray, prior: float | None, max_fpr: float | None
    ) -> Self:
        """``negatives`` are the held-out log-odds of the first class's rows, in rising order."""
        for flag, share in (("--prior", prior), ("--max-fpr", max_fpr)):
            if share is not None and len(classes) > 2:
                raise InputError(f"{flag} is for a judge of two classes, and this one has {len(classes)}. Drop it.")
            if share is not None and not (isinstance(share, Real) and 0 < share < 1):
                raise InputError(f"{flag} must be above 0 and below 1, such as 0.05 for 5%; not {share!r}.")
        shift = 0.0 if prior is None else float(logit(prior))
        cut = logit(threshold) - shift if max_fpr is None else _cut(negatives, max_fpr, classes[0])
        return cls(classes, shift, float(cut))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """A row of NaN, which is one without evidence, gets the prior."""
        logits = np.nan_to_num(logits, nan=0)
        logits[:, -1] += self.shift
        return softmax(logits, axis=1)

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        codes = (logits[:, 1] - logits[:, 0] > self.cut) * 1 if len(self.classes) == 2 else logits.argmax(axis=1)
        return np.array([*self.classes, NO_VERDICT])[np.where(np.isnan(logits[:, 0]), -1, codes)]

    def verdicts(self, logits: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(self.probabilities(logits), columns=[f"p_{name}" for name in self.classes])
        frame = frame[["p_machine"]] if self.classes == ["human", "machine"] else frame
        return frame.assign(prediction=self.predictions(logits))


def least_rate(n_negatives: int) -> float:
    """The lowest limit on false positives that so many rows support, rounded up to two digits."""
    rate = 1 - RISK ** (1 / n_negatives)
    unit = 10.0 ** (math.floor(math.log10(rate)) - 1)
    return math.ceil(rate / unit) * unit


def _cut(negatives: np.ndarray, rate: float, name: str) -> float:
    """The lowest held-out score that a new row of this class exceeds at most at ``rate``, but for ``RISK``.

    The true rate above the k-th highest of n scores is over ``rate`` if fewer than k fell in the top ``rate``.
    """
    n = len(negatives)
    k = int(np.count_nonzero(binom.cdf(np.arange(n), n, rate) <= RISK))
    if not k:
        raise InputError(
            f"--max-fpr {rate:g} takes {np.ceil(math.log(RISK) / math.log1p(-rate)):,.0f} held-out {name} rows to "
            f"vouch for, and this judge has {n:,}. Ask for {least_rate(n):g} or more, or train on more {name} rows."
        )
    return float(negatives[-k])
