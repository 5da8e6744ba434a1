"""The best of several cells, with a score that the picking does not flatter.

The highest of many noisy scores is too high. So in each resample the winner is picked again on the groups that were
drawn, and scored on those that were not (I. Tsamardinos et al. 2018).
"""

import numpy as np

from ._bootstrap import Bootstrap, Draws, estimate, interval, mean_of_defined
from ._evidence import Evidence
from ._metrics import Figures
from ._study import Study


def ranking_metric(figures: Figures) -> tuple[str, int]:
    """Return the name of the metric that ranks cells, and the sign that makes a better cell's higher."""
    return ("mae", -1) if "mae" in figures else ("balanced_accuracy", 1)


def ranked(cells: list[Evidence]) -> list[Evidence]:
    """Return the cells from the best down. Of equals, the earlier comes first."""
    name, sign = ranking_metric(cells[0].figures)
    return sorted(cells, key=lambda cell: -sign * (cell.figures[name] or 0))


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


def _corrected(study: Study, cells: list[Evidence]) -> Draws:
    """Return the score of each resample's winner on the groups left out of it, and first of all their mean."""
    name, sign = ranking_metric(cells[0].figures)
    merits = np.nan_to_num([sign * cell.draws[name] for cell in cells], nan=-np.inf)
    winners = merits.argmax(axis=0)
    left_out = Bootstrap(study.selection.groups, study.tested, study.seed, out_of_bag=True)
    draws = np.empty(len(winners))
    for place in np.unique(winners):
        draws[winners == place] = _score(cells[place], left_out, study.n_classes)[winners == place]
    # Picking can only flatter, so a mean above the winner's plain score is the resamples' noise.
    draws[0] = sign * np.minimum(sign * mean_of_defined(draws[1:]), merits[:, 0].max())
    return draws


def _score(cell: Evidence, bootstrap: Bootstrap, n_classes: int) -> Draws:
    return mean_of_defined(
        [
            bootstrap.balanced_accuracy(trial.split.test, trial.split.truth, trial.predicted, n_classes)
            if n_classes
            else bootstrap.mean(trial.split.test, np.abs(trial.split.truth - trial.predicted))
            for trial in cell.trials
        ]
    )
