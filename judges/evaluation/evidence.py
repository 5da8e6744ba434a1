"""All the figures of one cell, from its outcomes."""

from typing import NamedTuple

import numpy as np

from . import _bootstrap as resampled
from ._bootstrap import Draws, estimate, interval, mean_of_defined
from .fitting import Outcome
from .inputs import Generators, Study
from .metrics import METRICS, Figures, Reliability, measure, reliability, summarise

UNSEEN, LEFT_OUT = "unseen_balanced_accuracy", "left_out_balanced_accuracy"
RESAMPLED = (*(name for name in METRICS if name != "macro_f1"), *resampled.DETECTION_RATES, UNSEEN, LEFT_OUT)


class Evidence(NamedTuple):
    """``figures`` are what the JSON holds. ``draws`` are means over the trials, kept for comparisons."""

    figures: Figures
    draws: dict[str, Draws]


def weigh(study: Study, outcomes: list[Outcome]) -> Evidence:
    runs = [run for run in outcomes if run.split.left_out is None]
    by_trial = [_trial_draws(study, run) for run in runs]
    draws = {name: mean_of_defined([trial[name] for trial in by_trial]) for name in by_trial[0]}
    generators = _by_generator(study, study.generators, outcomes) if study.generators else {}
    if study.left_out:
        draws[LEFT_OUT] = mean_of_defined([of[LEFT_OUT] for of in generators.values() if LEFT_OUT in of])
    figures = {
        **runs[0].cell._asdict(),
        "approximate": any(run.approximate for run in outcomes),
        "converged": all(run.converged for run in outcomes),
        **summarise([_trial_figures(run, of) for run, of in zip(runs, by_trial, strict=True)]),
        **_estimates(draws, (LEFT_OUT,)),
        "intervals": _intervals(draws, RESAMPLED),
        "generators": [_generator_figures(name, of) for name, of in generators.items()],
    }
    return Evidence(figures, draws)


def reliability_of(runs: list[Outcome]) -> Reliability | None:
    """Over the test rows of these runs together."""
    known = [(run.split.truth, run.predicted, run.probabilities) for run in runs if run.probabilities is not None]
    if not known:
        return None
    truth, predicted, probabilities = map(np.concatenate, zip(*known, strict=True))
    return reliability(truth, probabilities, truth == (1 if runs[0].scores.ndim == 1 else predicted))


def _trial_draws(study: Study, run: Outcome) -> dict[str, Draws]:
    tested = run.split.test, run.split.truth, run.predicted
    draws = {
        "accuracy": resampled.accuracy(study.bootstrap, *tested),
        "balanced_accuracy": resampled.balanced_accuracy(study.bootstrap, *tested, study.n_classes),
    }
    if study.n_classes == 2:
        draws |= resampled.two_class_figures(study.bootstrap, *tested, run.scores)
    if study.unseen:
        rows, truth, predicted = (values[study.unseen[run.split.trial]] for values in tested)
        draws[UNSEEN] = resampled.balanced_accuracy(study.bootstrap, rows, truth, predicted, study.n_classes)
    return draws


def _trial_figures(run: Outcome, draws: dict[str, Draws]) -> Figures:
    bins = reliability_of([run])
    return {
        **measure(run.split.truth, run.predicted, run.scores),
        **_estimates(draws, (*resampled.DETECTION_RATES, UNSEEN)),
        "calibration_error": None if bins is None else bins.error,
    }


def _by_generator(study: Study, generators: Generators, outcomes: list[Outcome]) -> dict[str, dict[str, Draws]]:
    """For each generator that was tested, means over the trials that tested it."""
    found: dict[int, dict[str, list[Draws]]] = {}
    for run in outcomes:
        rows, left_out = run.split.test, run.split.left_out
        called_human = run.predicted == generators.human_class
        passes = study.bootstrap.means(rows, generators.codes[rows], generators.human + 2, called_human)
        for code in np.flatnonzero(np.isfinite(passes[: generators.human, 0])).tolist():
            balanced = (1 - passes[code] + passes[generators.human]) / 2
            own = {"passes_as_human": passes[code], "balanced_accuracy": balanced}
            for name, values in (own if left_out is None else {LEFT_OUT: balanced}).items():
                found.setdefault(code, {}).setdefault(name, []).append(values)
    return {
        generators.names[code]: {name: mean_of_defined(trials) for name, trials in found[code].items()}
        for code in sorted(found)
    }


def _generator_figures(source: str, draws: dict[str, Draws]) -> Figures:
    names = ("passes_as_human", "balanced_accuracy", LEFT_OUT)
    return {"source": source, **_estimates(draws, names), "intervals": _intervals(draws, names)}


def _estimates(draws: dict[str, Draws], names: tuple[str, ...]) -> Figures:
    return {name: estimate(draws[name]) if name in draws else None for name in names}


def _intervals(draws: dict[str, Draws], names: tuple[str, ...]) -> Figures:
    return {name: interval(draws[name]) if name in draws else None for name in names}
