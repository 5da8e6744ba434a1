"""L-BFGS for several convex problems at once, so that one pass over the rows serves them all.

SciPy's takes one problem, and learns its scale by trial steps. Here a trial can cost a pass over a store, so the
caller gives the loss's rough curvature, and even the first step is close to Newton's.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_HISTORY = 8
_SUFFICIENT = 1e-4  # the share of the predicted gain that a step must achieve
_NEGLIGIBLE = 1e-7  # a gain, however small the loss


class Slope(NamedTuple):
    """Each problem's loss ``(problems,)``, its gradient ``(problems, unknowns)``, and its rough curvature."""

    loss: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray


# A rough inverse Hessian: takes vectors ``(problems, unknowns)`` and a slope's curvature.
Preconditioner = Callable[[np.ndarray, np.ndarray], np.ndarray]
History = Sequence[Sequence[np.ndarray]]  # the last steps, each with its change of gradient and its weight


class Minimum(NamedTuple):
    point: np.ndarray
    n_iter: int
    converged: bool
    history: History


def minimise(
    measure: Callable[[np.ndarray], Slope],
    precondition: Preconditioner,
    point: np.ndarray,
    tolerance: float,
    max_iter: int,
    known: History = (),
) -> Minimum:
    """Descend from ``point (problems, unknowns)`` until no step is predicted to gain ``tolerance`` of its loss.

    ``known`` is the history of a search of like problems.
    """
    here, length = measure(point), np.ones((len(point), 1), point.dtype)
    history = deque(known, _HISTORY)
    for n_iter in range(1, max_iter + 1):
        step = length * _direction(here, precondition, history)
        gain = -_dot(step, here.gradient)[:, 0]
        done = gain <= 2 * tolerance * here.loss + _NEGLIGIBLE
        if done.all():
            return Minimum(point + step, n_iter, True, history)
        step[done] = 0
        there = measure(point + step)
        # Even a step that overshoots tells of the curvature. A problem that stood still gets a weight of 0.
        change = there.gradient - here.gradient
        bend = _dot(step, change)
        history.append((step, change, np.divide(1, bend, out=np.zeros_like(bend), where=bend > 1e-20)))
        kept = (there.loss <= here.loss - _SUFFICIENT * gain)[:, None]
        point, length = point + step * kept, np.where(kept, 1, length / 2)
        here = Slope(np.where(kept[:, 0], there.loss, here.loss), *map(np.where, [kept] * 2, there[1:], here[1:]))
    return Minimum(point, max_iter, False, history)


def _direction(here: Slope, precondition: Preconditioner, history: History) -> np.ndarray:
    """The quasi-Newton step, by the two-loop recursion over the latest steps and their changes of gradient."""
    direction, shares = -here.gradient, []
    for step, change, weight in reversed(history):
        shares.append(weight * _dot(step, direction))
        direction -= shares[-1] * change
    direction = precondition(direction, here.curvature)
    if history:
        _, change, weight = history[-1]
        stiffness = weight * _dot(change, precondition(change, here.curvature))
        direction /= np.where(stiffness > 0, stiffness, 1)
    for step, change, weight in history:
        direction += (shares.pop() - weight * _dot(change, direction)) * step
    return direction


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.vecdot(left, right)[:, None]
