"""The figures of a cell whose target is a number: R², the mean absolute error and Spearman's correlation."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import rankdata

from ._bootstrap import Draws, estimate, interval, mean_of_defined
from ._evidence import Evidence
from ._fitting import Outcome
from ._inputs import Study
from ._metrics import Figures, summarise


def regression_evidence(study: Study, trials: list[Outcome]) -> Evidence:
    """Return the evidence from all the fits of one cell."""
    by_trial = [
        regression_metrics(trial.split.truth, trial.predicted, partial(study.bootstrap.mean, trial.split.test))
        for trial in trials
    ]
    draws = {name: mean_of_defined([each[name] for each in by_trial]) for name in by_trial[0]}
    figures = {
        **trials[0].cell._asdict(),
        "approximate": any(trial.approximate for trial in trials),
        "converged": all(trial.converged for trial in trials),
        **summarise([{name: estimate(values) for name, values in each.items()} for each in by_trial]),
        "intervals": {name: interval(values) for name, values in draws.items()},
        "generators": [],
        "shortcuts": [],
    }
    return Evidence(figures, draws, trials)


def regression_baseline(study: Study) -> Figures:
    """Return the figures for always answering with the mean of the training rows."""
    means = [float(split.codes[split.train].mean()) for split in study.splits]
    trials = [measure_numbers(s.truth, np.full(len(s.test), mean)) for s, mean in zip(study.splits, means, strict=True)]
    return {"always": float(np.mean(means)), **summarise(trials)}


def measure_numbers(truth: np.ndarray, predicted: np.ndarray) -> Figures:
    """Return the three figures for these rows as they are, with None where one is undefined."""
    figures = regression_metrics(truth, predicted, lambda values: values.mean(keepdims=True))
    return {name: estimate(values) for name, values in figures.items()}


def regression_metrics(
    truth: np.ndarray, predicted: np.ndarray, mean: Callable[[np.ndarray], Draws]
) -> dict[str, Draws]:
    """Return each figure's draws, where ``mean`` gives those of the mean of a value for each row.

    Spearman's correlation is Pearson's of the ranks, which a resample does not work out again.
    """

    def variance(values: np.ndarray) -> Draws:
        """NaN where the values are all equal, but for rounding."""
        squares = mean((centred := values - values.mean()) ** 2)
        spread = squares - mean(centred) ** 2
        return np.where(spread > 1e-12 * squares, spread, np.nan)

    a, b = (rankdata(values) - (len(values) + 1) / 2 for values in (truth, predicted))
    return {
        "r2": 1 - mean((truth - predicted) ** 2) / variance(truth),
        "mae": mean(np.abs(truth - predicted)),
        "spearman": ((mean(a * b) - mean(a) * mean(b)) / np.sqrt(variance(a) * variance(b))).clip(-1, 1),
    }
