"""All the figures of one cell (a feature, a PCA size and a judge), from its verdicts on each split's test rows.

Beside the plain metrics, these are their intervals, the score on captions that were not trained on, the calibration
error, and a breakdown by generator.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from ._bootstrap import DETECTION_RATES, Draws, estimate, interval, mean_of_defined
from ._metrics import CalibrationCurve, Figures, calibration_curve, measure, regression_metrics, summarise
from ._outcomes import Cell, Outcome
from ._study import Generators, Study

UNSEEN, LEFT_OUT = "unseen_balanced_accuracy", "left_out_balanced_accuracy"
_PLAIN = ("accuracy", "balanced_accuracy", "false_positive_rate", "false_negative_rate", "auroc")
_RESAMPLED = (*_PLAIN, *DETECTION_RATES, UNSEEN, LEFT_OUT)
_OF_A_GENERATOR = ("passes_as_human", "balanced_accuracy", LEFT_OUT)


class Evidence(NamedTuple):
    """What is known of one cell."""

    cell: Cell
    figures: Figures  # its entry in the JSON
    draws: dict[str, Draws]  # each metric's mean over the trials, in every resample
    trials: list[Outcome]  # without the fits that leave a generator out


def cell_evidence(study: Study, outcomes: list[Outcome]) -> Evidence:
    """Return the evidence from all the fits of one cell."""
    trials = [outcome for outcome in outcomes if outcome.split.left_out is None]
    by_trial = [_trial_draws(study, trial) for trial in trials]
    draws = {name: mean_of_defined([each[name] for each in by_trial]) for name in by_trial[0]}
    by_generator = _generator_draws(study, study.generators, outcomes) if study.generators else {}
    if study.left_out:
        draws[LEFT_OUT] = mean_of_defined([each[LEFT_OUT] for each in by_generator.values() if LEFT_OUT in each])
    figures = {
        **trials[0].cell._asdict(),
        "approximate": any(outcome.approximate for outcome in outcomes),
        "converged": all(outcome.converged for outcome in outcomes),
        **summarise([_trial_figures(study, trial, each) for trial, each in zip(trials, by_trial, strict=True)]),
        **({LEFT_OUT: estimate(draws.get(LEFT_OUT))} if study.n_classes else {}),
        "intervals": {name: interval(draws.get(name)) for name in (_RESAMPLED if study.n_classes else draws)},
        "generators": [{"source": name, **_estimates(each, _OF_A_GENERATOR)} for name, each in by_generator.items()],
    }
    return Evidence(trials[0].cell, figures, draws, trials)


def difference(a: Cell, b: Cell, evidence: dict[Cell, Evidence]) -> Figures:
    """Return each metric of ``a`` less that of ``b``. Both have the same resamples, so what they share cancels."""
    gaps = {name: draws - evidence[b].draws[name] for name, draws in evidence[a].draws.items()}
    return {"a": a._asdict(), "b": b._asdict(), **_estimates(gaps, gaps)}


def pooled_calibration(trials: list[Outcome]) -> CalibrationCurve | None:
    """Return the calibration curve of these trials' test rows together, or None if they have no probabilities."""
    known = [(t.split.truth, t.predicted, t.probabilities) for t in trials if t.probabilities is not None]
    if not known:
        return None
    truth, predicted, probabilities = map(np.concatenate, zip(*known, strict=True))
    came_true = truth == 1 if trials[0].scores.ndim == 1 else truth == predicted
    return calibration_curve(truth, probabilities, came_true)


def _trial_draws(study: Study, trial: Outcome) -> dict[str, Draws]:
    bootstrap, rows, truth, predicted = study.bootstrap, trial.split.test, trial.split.truth, trial.predicted
    if not study.n_classes:
        return regression_metrics(truth, predicted, partial(bootstrap.mean, rows))
    draws = {
        "accuracy": bootstrap.accuracy(rows, truth, predicted),
        "balanced_accuracy": bootstrap.balanced_accuracy(rows, truth, predicted, study.n_classes),
    }
    if study.target.is_binary:
        draws |= bootstrap.binary_metrics(rows, truth, predicted, trial.scores)
    if study.unseen:
        unseen = study.unseen[trial.split.trial]
        draws[UNSEEN] = bootstrap.balanced_accuracy(rows[unseen], truth[unseen], predicted[unseen], study.n_classes)
    return draws


def _trial_figures(study: Study, trial: Outcome, draws: dict[str, Draws]) -> Figures:
    figures = measure(trial.split.truth, trial.predicted, trial.scores, study.target)
    curve = pooled_calibration([trial])
    if not study.n_classes:
        return figures
    return figures | {
        **{name: estimate(draws.get(name)) for name in (*DETECTION_RATES, UNSEEN)},
        "calibration_error": None if curve is None else curve.error,
    }


def _generator_draws(study: Study, generators: Generators, outcomes: list[Outcome]) -> dict[str, dict[str, Draws]]:
    """Return the metrics of each generator that was tested, as means over the trials that tested it."""
    found: dict[int, dict[str, list[Draws]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        rows, called_human = outcome.split.test, outcome.predicted == generators.human_class
        passes = study.bootstrap.means(rows, generators.codes[rows], generators.human + 2, called_human)
        for code in np.flatnonzero(np.isfinite(passes[: generators.human, 0])).tolist():
            balanced = (1 - passes[code] + passes[generators.human]) / 2
            if outcome.split.left_out is None:
                found[code]["passes_as_human"].append(passes[code])
                found[code]["balanced_accuracy"].append(balanced)
            else:
                found[code][LEFT_OUT].append(balanced)
    return {
        generators.names[code]: {name: mean_of_defined(trials) for name, trials in found[code].items()}
        for code in sorted(found)
    }


def _estimates(draws: dict[str, Draws], names: Iterable[str]) -> Figures:
    """Return each named metric, and under ``"intervals"`` its interval."""
    intervals = {name: interval(draws.get(name)) for name in names}
    return {**{name: estimate(draws.get(name)) for name in intervals}, "intervals": intervals}
