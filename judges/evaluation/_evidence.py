"""All the figures of a cell, from its verdicts on each split's test rows, and the best of several cells.

Beside the plain metrics, these are their intervals, the score on captions that were not trained on, the calibration
error, and a breakdown by generator.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from . import _metrics as metrics
from ._bootstrap import Draws, Resamples, estimate, interval, mean_of_defined
from ._fitting import Cell, Outcome
from ._metrics import UNDEFINED, CalibrationCurve, Figures
from ._study import Generators, Study

UNSEEN, LEFT_OUT = "unseen_balanced_accuracy", "left_out_balanced_accuracy"
_NOT_RESAMPLED = ("average_precision", "calibration_error")


class Evidence(NamedTuple):
    """What is known of one cell."""

    cell: Cell
    figures: Figures  # its entry in the JSON
    draws: dict[str, Draws]  # each metric's mean over the trials, in every resample
    trials: list[Outcome]  # without the fits that leave a generator out


def cell_evidence(study: Study, cell: Cell, outcomes: list[Outcome]) -> Evidence:
    """Return the evidence from all the fits of one cell."""
    trials, names = outcomes[: len(study.splits)], study.target.names
    by_trial = [_trial_draws(study, trial) for trial in trials]
    plain = [metrics.trial_figures(d, t.split.truth, t.predicted, names) for t, d in zip(trials, by_trial, strict=True)]
    draws = {name: mean_of_defined([each[name] for each in by_trial]) for name in by_trial[0]}
    by_generator = _generator_draws(study, study.generators, outcomes) if study.generators else {}
    if study.n_classes:
        draws[LEFT_OUT] = _over([each[LEFT_OUT] for each in by_generator.values() if each[LEFT_OUT] is not UNDEFINED])
    figures = {
        **cell._asdict(),
        "approximate": any(outcome.approximate[0] for outcome in outcomes),
        "converged": all(outcome.converged[0] for outcome in outcomes),
        **_estimates(draws),
        **metrics.summarise(plain),
        "generators": [{"source": name, **_estimates(each)} for name, each in by_generator.items()],
    }
    return Evidence(cell, figures, draws, trials)


def difference(a: Evidence, b: Evidence) -> Figures:
    """Return each metric of ``a`` less that of ``b``. Both have the same resamples, so what they share cancels."""
    gaps = {name: a.draws[name] - b.draws[name] for name in a.draws}
    return {"a": a.cell._asdict(), "b": b.cell._asdict(), **_estimates(gaps)}


def pooled_calibration(trials: list[Outcome]) -> CalibrationCurve | None:
    """Return the calibration curve of these trials' test rows together, or None if they have no probabilities."""
    if not (known := [(t.split.truth, t.predicted, t.probabilities) for t in trials if t.probabilities[0] >= 0]):
        return None
    truth, predicted, probabilities = map(np.concatenate, zip(*known, strict=True))
    return metrics.calibration_curve(truth, probabilities, truth == (1 if trials[0].scores.ndim == 1 else predicted))


def ranking_metric(figures: Figures) -> tuple[str, int]:
    """Return the name of the metric that ranks cells, and the sign that makes a better cell's higher."""
    return ("mae", -1) if "mae" in figures else ("balanced_accuracy", 1)


def ranked(cells: Iterable[Evidence]) -> list[Evidence]:
    """Return the cells from the best down. Of equals, the earlier comes first."""
    return sorted(cells, key=lambda cell: -_merit(cell)[0])


def describe_winner(study: Study, cells: list[Evidence], on_test: Evidence | None) -> Figures:
    """Return the best cell's names, its score and the score's ``interval``, and the rows that it was ``picked_on``.

    ``on_test`` is its evidence on the test rows, if ``cells`` were compared on val rows. Its figures go under ``test``.
    """
    best = on_test or ranked(cells)[0]
    name, _ = ranking_metric(best.figures)
    picked_on = "val" if on_test else "test" if len(cells) > 1 else None
    draws = _corrected(study, cells) if picked_on == "test" else best.draws[name]
    score = {name: estimate(draws), "interval": interval(draws)}
    return {**best.cell._asdict(), **score, "picked_on": picked_on, "test": on_test.figures if on_test else None}


def _merit(cell: Evidence) -> Draws:
    name, sign = ranking_metric(cell.figures)
    return np.nan_to_num(sign * cell.draws[name], nan=-np.inf)


def _corrected(study: Study, cells: list[Evidence]) -> Draws:
    """Return the best cell's score, such that the picking does not flatter it.

    The highest of many noisy scores is too high. So in each resample the winner is picked again on the groups that
    were drawn, and scored on those that were not (I. Tsamardinos et al. 2018). The estimate is the mean of those.
    """
    merits, (_, sign) = np.array([*map(_merit, cells)]), ranking_metric(cells[0].figures)
    winners, (clusters, weights) = merits.argmax(axis=0), study.resamples
    undrawn = np.column_stack([weights[:, 0], weights[:, 1:] == 0])

    def score(trial: Outcome) -> Draws:
        resamples, truth = Resamples(clusters[trial.split.test], undrawn), trial.split.truth
        if not study.n_classes:
            return resamples.mean(np.abs(truth - trial.predicted))
        return metrics.balanced_accuracy(resamples, truth, trial.predicted, study.n_classes)

    draws = np.empty(len(winners))
    for place in np.unique(winners):
        draws[winners == place] = _over([*map(score, cells[place].trials)])[winners == place]
    # Picking can only flatter, so a mean above the winner's plain score is the resamples' noise.
    draws[0] = sign * np.minimum(sign * mean_of_defined(draws[1:]), merits[:, 0].max())
    return draws


def _trial_draws(study: Study, trial: Outcome) -> dict[str, Draws]:
    resamples, truth, predicted = study.resamples.take(trial.split.test), trial.split.truth, trial.predicted
    draws = metrics.metric_draws(resamples, truth, predicted, trial.scores, study.target)
    if not study.n_classes:
        return draws
    for percent in (1, 5):
        rate = metrics.detection_rate(resamples, truth, trial.scores, percent) if study.target.is_binary else UNDEFINED
        draws[f"detection_at_{percent}_percent"] = rate
    draws[UNSEEN], curve = UNDEFINED, pooled_calibration([trial])
    if study.unseen:
        new = study.unseen[trial.split.trial]
        draws[UNSEEN] = metrics.balanced_accuracy(resamples.take(new), truth[new], predicted[new], study.n_classes)
    return draws | {"calibration_error": np.array([curve.error]) if curve else UNDEFINED}


def _generator_draws(study: Study, generators: Generators, outcomes: list[Outcome]) -> dict[str, dict[str, Draws]]:
    """Return the metrics of each generator that was tested, as means over the trials that tested it."""
    names, codes, human_class = generators
    found: list[dict[str, list[Draws]]] = [
        {"passes_as_human": [], "balanced_accuracy": [], LEFT_OUT: []} for _ in names
    ]
    for split, predicted, *_ in outcomes:
        passes = study.resamples.take(split.test).means(predicted == human_class, codes[split.test], len(names) + 2)
        for code in np.flatnonzero(np.isfinite(passes[: len(names), 0])):
            balanced = (1 - passes[code] + passes[len(names)]) / 2
            if split.left_out is None:
                found[code]["passes_as_human"].append(passes[code])
            found[code]["balanced_accuracy" if split.left_out is None else LEFT_OUT].append(balanced)
    tested = [(name, own) for name, own in zip(names, found, strict=True) if own["passes_as_human"]]
    return {name: {metric: _over(trials) for metric, trials in own.items()} for name, own in tested}


def _over(draws: list[Draws]) -> Draws:
    """Return the mean over some trials or generators, of which there may be none."""
    return mean_of_defined(draws) if draws else UNDEFINED


def _estimates(draws: dict[str, Draws]) -> Figures:
    """Return each metric, and under ``"intervals"`` its interval."""
    intervals = {name: interval(values) for name, values in draws.items() if name not in _NOT_RESAMPLED}
    return {name: estimate(values) for name, values in draws.items()} | {"intervals": intervals}
