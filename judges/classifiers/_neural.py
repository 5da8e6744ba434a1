"""The DNN judge: a small network, stopped early on groups held out of its training rows."""

import math
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore._arrays.threads import one_blas_thread

from ..training._splitting import hold_out
from ._approximation import FeatureMap, shuffled_chunks, stream_bytes
from ._base import LEAST_GAIN, Examples, ProbabilisticJudge, SeededJudge, State, option
from ._scaling import WIDE, RowFunction, function_state, kernel_bytes, restored_function, scaler_for_kernels

MOMENTUM, DECAY = 0.9, 0.99  # of Adam's running means of the gradient and of its square
FIRST_LAYER_GAIN = 5  # its inputs have length 1, and the hidden layer's outputs several times that
MIN_STEPS, MAX_STEPS = 16, 400  # in an epoch, so that the patience suits both few rows and very many
MANY_CLASSES = 12  # beyond, each class has so little of a batch that the steps are made longer
LATER_LAYERS = ("hidden_bias", "output_weights", "output_bias")


@dataclass(eq=False, repr=False)
class DNN(SeededJudge, ProbabilisticJudge):
    """A network with one hidden ReLU layer and dropout, on rows scaled as in ``LinearSVM``.

    Training stops early, and keeps the weights that did best on held-out groups, or on the training rows where
    the classes are too small to spare any. Rows of over 2,048 columns are learned from their inner products, which
    takes ``12 * n_rows**2`` bytes.

    Parameters
    ----------
    hidden : int
        The number of hidden units.
    dropout : float
        The share of them that is switched off for each training row.
    learning_rate : float
        Adam's step size. Past twelve classes, it grows with the root of their number.
    batch_size : int
        The rows in one step.
    max_iter : int
        The most epochs. An epoch is one pass over the rows, but from 16 to 400 batches.
    patience : int
        Training stops after this many epochs without a gain on the held-out groups.
    validation_fraction : float
        The share of the ``groups`` given to ``fit`` that is held out.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds the held-out groups, the first weights, the batches and the dropout.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    approximate_ : bool
        Whether the inner products exceeded ``memory``, or narrower rows had to be read in several chunks.
    n_iter_ : int
        The epochs that ran.
    converged_ : bool
        Whether training stopped before ``max_iter``.

    Examples
    --------
    >>> X, y = [[value] * 2 for value in [0, 1, 5, 6] * 10], ["a", "a", "b", "b"] * 10
    >>> DNN().fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
    """

    hidden: int = option(128, whole=True, below=2**14)
    _: KW_ONLY
    dropout: float = option(0.5, zero=True, below=1)
    learning_rate: float = option(0.01, below=10)
    batch_size: int = option(128, whole=True)
    max_iter: int = option(200, whole=True)
    patience: int = option(5, whole=True)
    validation_fraction: float = option(0.1, below=1)

    uses_gram = True

    def _is_dual(self, n_rows: int, n_columns: int) -> bool:
        """Whether to learn from the inner products of the rows, and not from their columns."""
        return n_columns > WIDE and kernel_bytes(n_rows, n_columns, 2) <= self._budget

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        if self._is_dual(n_rows, n_columns):
            return kernel_bytes(n_rows, n_columns, 2)
        return min(16 * n_rows * (n_columns + self.hidden), stream_bytes(self._budget))

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        rng, memory = self._generator(), self._budget
        train, validation = hold_out(examples.y, examples.groups, self.validation_fraction, rng)
        if len(self.classes_) > max(2, len(validation)):
            # Each held-out row would be a large loss to its own class, so learning would only seem to do harm.
            train = validation = np.arange(len(X))
        inputs: RowFunction
        first_layer: Callable[[np.ndarray], RowFunction]
        dual = self._is_dual(len(X), X.n_columns)
        if dual:
            scaler = scaler_for_kernels(X, memory // 4, examples.sample_weight)
            basis, max_rows = X.take(train), len(X)
            inputs = partial(scaler.kernel, B=basis, kernel=None, dtype=np.float32)
            first_layer = partial(scaler.expansion, basis, kernel=None)
        else:
            feature_map = FeatureMap(X, None, memory, rng, examples.sample_weight)
            inputs, max_rows = feature_map.transform, feature_map.chunk_rows
            first_layer = feature_map.linear
            self.approximate_ = feature_map.approximate or len(train) > max_rows
        if len(validation) > max_rows:
            validation = np.sort(rng.choice(validation, max_rows, replace=False))
        held_out = inputs(X.take(validation))
        batches = (
            (rows[places], places, chunk[places])
            for rows, chunk in shuffled_chunks(X, train, inputs, max_rows, sys.maxsize, rng)
            for places in np.array_split(rng.permutation(len(rows)), math.ceil(len(rows) / self.batch_size))
        )
        _, places, batch = next(batches)
        network = _Network(self, places, batch, dual, rng)
        steps = min(max(math.ceil(len(train) / self.batch_size), MIN_STEPS), MAX_STEPS)
        codes, weights = examples.y, (examples.weights / examples.weights.mean()).astype(np.float32)
        least, best, stale, self.n_iter_ = math.inf, network.layers, 0, 0
        # A batch is too small to share: on a busy machine, threads would mostly wait for each other.
        with one_blas_thread():
            while stale < self.patience and self.n_iter_ < self.max_iter:
                for rows, places, batch in islice(batches, steps):
                    network.step(batch, places, codes[rows], weights[rows])
                scores = _log_probabilities(held_out @ network.layers[0], network.layers[1:])
                loss = -np.average(scores[np.arange(len(scores)), codes[validation]], weights=weights[validation])
                stale = 0 if loss < least - LEAST_GAIN else stale + 1
                if loss < least:
                    least, best = loss, [layer.astype(np.float64) for layer in network.layers]
                self.n_iter_ += 1
        del batches, held_out
        self._first_layer, self._layers, self.converged_ = first_layer(best[0]), best[1:], stale >= self.patience

    def state(self) -> State:
        return function_state(self._first_layer) | dict(zip(LATER_LAYERS, self._layers, strict=True))

    def restore(self, state: State) -> None:
        self._first_layer = restored_function(state, None, self._budget // 4)
        self._layers = [state[name] for name in LATER_LAYERS]

    def _scores(self, X: LazyFeature) -> np.ndarray:
        pieces = (piece for _, piece in row_chunks(X, 1 << 14))  # so that the hidden layer stays small
        return np.concatenate([_log_probabilities(self._first_layer(piece), self._layers) for piece in pieces])


class _Network:
    """One hidden ReLU layer and a softmax, trained by Adam with one step size for each unit, not each weight.

    That makes training blind to a rotation of the input, so the first layer stays a combination of training
    rows: ``first = rows.T @ A``. With ``dual``, the inputs are inner products with those rows and ``first``
    is ``A``. It is the same network, at a cost that does not depend on the rows' width.
    """

    def __init__(self, judge: DNN, rows: np.ndarray, inputs: np.ndarray, dual: bool, rng: np.random.Generator) -> None:
        """Each unit starts as a random mix of one batch, with outputs of a modest size on that batch."""
        hidden, n_classes = judge.hidden, len(judge.classes_)
        self._dual, self._dropout, self._rng, self._steps = dual, judge.dropout, rng, 0
        self._rate = float(judge.learning_rate) * math.sqrt(max(1, n_classes / MANY_CLASSES))
        mix = rng.standard_normal((len(rows), hidden), np.float32)
        if dual:
            first = np.zeros((inputs.shape[1], hidden), np.float32)
            first[rows] = mix
        else:
            first = inputs.T @ mix
        first *= 0.5 / (np.sqrt(np.square(inputs @ first).mean(axis=0)) + 1e-6)
        self.layers = [first, *(np.zeros(shape, np.float32) for shape in (hidden, (hidden, n_classes), n_classes))]
        self._velocities = [np.zeros_like(layer) for layer in self.layers]
        self._powers = [np.zeros(layer.shape[-1], np.float32) for layer in self.layers]

    def step(self, inputs: np.ndarray, rows: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> None:
        """Learn from one batch. ``rows`` number it among the training rows."""
        first, first_bias, second, second_bias = self.layers
        draws = self._rng.random((len(rows), len(first_bias)), np.float32)
        kept = (draws >= self._dropout) * np.float32(1 / (1 - self._dropout))
        hidden = np.maximum(inputs @ first + first_bias, 0) * kept
        error = softmax(hidden @ second + second_bias, axis=1)
        error[np.arange(len(codes)), codes] -= 1
        error *= (weights / len(codes))[:, None]
        hidden_error = (error @ second.T) * kept * (hidden > 0)

        self._steps += 1
        if self._dual:
            power = np.einsum("ij,ij->j", hidden_error, inputs[:, rows] @ hidden_error)
            self._update(0, hidden_error, power, rows)
        else:
            gradient = inputs.T @ hidden_error
            self._update(0, gradient, np.einsum("ij,ij->j", gradient, gradient))
        for layer, gradient in enumerate([hidden_error.sum(axis=0), hidden.T @ error, error.sum(axis=0)], 1):
            self._update(layer, gradient, np.square(np.atleast_2d(gradient)).sum(axis=0))

    def _update(self, layer: int, gradient: np.ndarray, power: np.ndarray, rows: Any = slice(None)) -> None:
        """One step of Adam on a layer's ``rows``. ``power`` is the squared length of each unit's gradient."""
        velocity, mean_power = self._velocities[layer], self._powers[layer]
        mean_power += (1 - DECAY) * (np.maximum(power, 0) - mean_power)
        size = np.sqrt(mean_power / (1 - DECAY**self._steps)) + 1e-8
        rate = self._rate if layer else self._rate * FIRST_LAYER_GAIN
        velocity *= MOMENTUM
        velocity[rows] += gradient * ((1 - MOMENTUM) * rate / size)
        self.layers[layer] -= velocity
        if self._steps % 128 == 0:
            # An idle unit's velocity would decay into subnormal floats, which are very slow.
            velocity[np.abs(velocity) < 1e-20] = 0


def _log_probabilities(projected: np.ndarray, layers: list[np.ndarray]) -> np.ndarray:
    """The output for rows already multiplied by the first layer. ``layers`` are the other three arrays."""
    first_bias, second, second_bias = layers
    return log_softmax(np.maximum(projected + first_bias, 0) @ second + second_bias, axis=1)
