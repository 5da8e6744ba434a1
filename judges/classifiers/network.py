"""A network with one hidden ReLU layer and a softmax, and the steps that train it."""

import numpy as np
from scipy.special import log_softmax, softmax

MOMENTUM = 0.9
DECAY = 0.99
FIRST_LAYER_GAIN = 5  # its inputs have length 1, and the hidden layer's outputs several times that


class Network:
    """Trained by Adam, with one step size for each hidden unit rather than for each weight.

    That makes training blind to a rotation of the input, so the first layer stays a combination of training
    rows: ``first = rows.T @ A``. With ``dual``, the inputs are inner products with those rows and ``first``
    is ``A``. It is the same network, at a cost that does not depend on the rows' width.
    """

    def __init__(
        self,
        rows: np.ndarray,
        inputs: np.ndarray,
        hidden: int,
        n_classes: int,
        dual: bool,
        rng: np.random.Generator,
    ) -> None:
        """Each unit starts as a random mix of one batch, with outputs of a modest size on that batch."""
        mix = rng.standard_normal((len(rows), hidden), np.float32)
        if dual:
            first = np.zeros((inputs.shape[1], hidden), np.float32)
            first[rows] = mix
        else:
            first = inputs.T @ mix
        first *= 0.5 / (np.sqrt(np.square(inputs @ first).mean(axis=0)) + 1e-6)
        self.dual = dual
        self.layers = [
            first,
            np.zeros(hidden, np.float32),
            np.zeros((hidden, n_classes), np.float32),
            np.zeros(n_classes, np.float32),
        ]
        self._velocities = [np.zeros_like(layer) for layer in self.layers]
        self._powers = [np.zeros(layer.shape[-1], np.float32) for layer in self.layers]
        self._steps = 0

    def step(
        self,
        inputs: np.ndarray,
        rows: np.ndarray,
        codes: np.ndarray,
        weights: np.ndarray,
        kept: np.ndarray,
        rate: float,
    ) -> None:
        """Learn from one batch. ``rows`` number it among the training rows; ``kept`` is the dropout mask."""
        first, first_bias, second, second_bias = self.layers
        hidden = np.maximum(inputs @ first + first_bias, 0) * kept
        error = softmax(hidden @ second + second_bias, axis=1)
        error[np.arange(len(codes)), codes] -= 1
        error *= (weights / len(codes))[:, None]
        blame = (error @ second.T) * kept * (hidden > 0)

        self._steps += 1
        if self.dual:
            power = np.einsum("ij,ij->j", blame, inputs[:, rows] @ blame)
            self._move(0, blame, power, rate * FIRST_LAYER_GAIN, rows)
        else:
            gradient = inputs.T @ blame
            self._move(0, gradient, np.einsum("ij,ij->j", gradient, gradient), rate * FIRST_LAYER_GAIN)
        for layer, gradient in enumerate([blame.sum(axis=0), hidden.T @ error, error.sum(axis=0)], 1):
            power = np.square(np.atleast_2d(gradient)).sum(axis=0)
            self._move(layer, gradient, power, rate)

    def _move(
        self,
        layer: int,
        gradient: np.ndarray,
        power: np.ndarray,
        rate: float,
        rows: np.ndarray | slice = slice(None),
    ) -> None:
        velocity, mean_power = self._velocities[layer], self._powers[layer]
        mean_power += (1 - DECAY) * (np.maximum(power, 0) - mean_power)
        size = np.sqrt(mean_power / (1 - DECAY**self._steps)) + 1e-8
        velocity *= MOMENTUM
        velocity[rows] += gradient * ((1 - MOMENTUM) * rate / size)
        self.layers[layer] -= velocity
        if self._steps % 128 == 0:
            # An idle unit's velocity would decay into subnormal floats, which are very slow.
            velocity[np.abs(velocity) < 1e-20] = 0


def log_probabilities(projected: np.ndarray, layers: list[np.ndarray]) -> np.ndarray:
    """The output for rows already multiplied by the first layer. ``layers`` are the other three arrays."""
    first_bias, second, second_bias = layers
    return log_softmax(np.maximum(projected + first_bias, 0) @ second + second_bias, axis=1)
