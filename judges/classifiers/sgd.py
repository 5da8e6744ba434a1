"""An approximate SVM for one pair of classes, by averaged stochastic gradient descent."""

import numpy as np
import sklearn
from sklearn.linear_model import SGDClassifier

OWN_SHARE = 0.7  # of a row's residual; the rest it has in common with rows like it


class StreamedSVM:
    """Minimises the SVM's objective over ``n_rows`` rows, each of which will be visited ``visits`` times.

    ``length`` is a typical row's squared length. ``softened`` says that ``learn`` will be given a diagonal.
    """

    def __init__(self, C: float, n_rows: int, visits: int, length: float, softened: bool, seed: int) -> None:
        self._C = C
        # Long enough for the penalty on the weights to act, and short enough not to overshoot a margin.
        self._step = min(0.25 / length, 5 * C / visits)
        self._sgd = SGDClassifier(
            "squared_hinge" if softened else "hinge",
            alpha=1 / (C * n_rows),
            learning_rate="constant",
            eta0=self._step,
            average=max(2, n_rows * visits // 4),
            random_state=np.random.RandomState(seed),
        )

    def learn(
        self,
        inputs: np.ndarray,
        signs: np.ndarray,
        weights: np.ndarray,
        diagonal: np.ndarray | None,
        sweeps: int,
    ) -> None:
        """``diagonal`` is each row's exact kernel with itself, of which ``inputs`` miss a residual.

        The exact machine uses that residual to fit the row alone. So the row's hinge is rounded off into
        ``shortfall**2 / (2 * residual)`` until that is as steep as the hinge: a squared hinge, reweighted.
        """
        if diagonal is not None:
            lengths = np.einsum("ij,ij->i", inputs, inputs)
            # No less than keeps a step from overshooting.
            softness = np.maximum(self._C * OWN_SHARE * (diagonal - lengths), self._step * (lengths + 1))
        with sklearn.config_context(assume_finite=True):
            for _ in range(sweeps):
                strength = weights
                if diagonal is not None:
                    started = hasattr(self._sgd, "coef_")
                    shortfall = 1 - signs * self._sgd.decision_function(inputs) if started else 1
                    strength = 0.5 / np.maximum(softness, shortfall / weights)
                self._sgd.partial_fit(inputs, signs, [-1, 1], strength)

    @property
    def solution(self) -> tuple[np.ndarray, float]:
        return self._sgd.coef_[0], float(self._sgd.intercept_[0])
