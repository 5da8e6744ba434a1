"""An exact linear SVM for narrow rows, in time linear in their number.

SMO, which libsvm uses, needs the n x n kernel and slows down as classes overlap or C grows. Mehrotra's
predictor-corrector method takes about twenty steps whatever the data, each a d x d system (Ferris and
Munson, "Interior-point methods for massive support vector machines").
"""

import numpy as np

TOLERANCE = 1e-7
MAX_STEPS = 200


def solve_linear_svm(
    X: np.ndarray, signs: np.ndarray, costs: np.ndarray, max_steps: int
) -> tuple[np.ndarray, float, int, bool]:
    """Minimise ``|w|^2 / 2 + sum(costs * max(0, 1 - signs * (X @ w + b)))``.

    Returns ``w``, ``b``, the steps taken and whether they were enough.
    """
    Z = np.column_stack([X, np.ones(len(X))]) * signs[:, None]
    penalised = np.append(np.ones(X.shape[1]), 0)
    model = np.zeros(Z.shape[1])
    # alpha is the dual variable and room its distance to the cost; excess and hinge are their multipliers.
    state = np.stack([costs / 2, costs / 2, np.ones(len(Z)), np.ones(len(Z))])
    alpha, room, excess, hinge = state

    def direction(for_alpha: np.ndarray | float, for_room: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """The Newton step towards ``alpha * excess = for_alpha`` and ``room * hinge = for_room``."""
        pull = 1 - margins + for_alpha / alpha - for_room / room
        d_model = np.linalg.solve(system, (pull * give + alpha) @ Z - penalised * model)
        d_alpha = give * (pull - Z @ d_model)
        d_excess = (for_alpha - excess * d_alpha) / alpha - excess
        d_hinge = (for_room + hinge * d_alpha) / room - hinge
        return d_model, np.stack([d_alpha, -d_alpha, d_excess, d_hinge])

    def reach(change: np.ndarray) -> float:
        """The share of a step that keeps every variable positive."""
        return 0.99 / max(0.99, -(change / state).min())

    infeasible = 1.0  # a step of length t removes the share t of every residual
    for steps in range(1, min(max_steps, MAX_STEPS) + 1):  # noqa: B007
        margins = Z @ model
        give = 1 / (excess / alpha + hinge / room)
        weighted = Z * np.sqrt(give)[:, None]
        system = weighted.T @ weighted + np.diag(penalised)
        system[np.diag_indices_from(system)] *= 1 + 1e-13  # a huge C would round the penalty away
        _, guess = direction(0.0, 0.0)
        centre = _gap(state) * (_gap(state + reach(guess) * guess) / _gap(state)) ** 3 / (2 * len(Z))
        d_model, change = direction(centre - guess[0] * guess[2], centre - guess[1] * guess[3])
        length = reach(change)
        model += length * d_model
        state += length * change
        infeasible *= 1 - length
        if converged := infeasible < TOLERANCE and _gap(state) < TOLERANCE * alpha.sum():
            break
    return model[:-1], float(model[-1]), steps, bool(converged)


def _gap(state: np.ndarray) -> float:
    return float(np.vdot(state[:2], state[2:]))
