"""The DNN judge: a small network, stopped early on groups held out of its training rows."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.products import row_chunks

from .base import DEFAULT_MEMORY, ClassWeight, Judge, Rows, Seed, generator, memory_budget
from .blas import one_blas_thread
from .chunks import Chunks, rows_per_chunk, stream_bytes
from .landmarks import Landmarks, coordinates_for
from .network import Network, log_probabilities
from .scaling import WIDE, RowFunction, function_state, kernel_bytes, restored_function, scaling_for_kernels
from .state import State

MIN_STEPS, MAX_STEPS = 16, 400  # in an epoch, so that the patience suits both few rows and very many
MIN_GAIN = 1e-3  # in the validation loss, for an epoch to count as progress
LATER_LAYERS = ("hidden_bias", "output_weights", "output_bias")

# Without end: a batch's rows of X, their places in their chunk, and their inputs.
Batches = Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]


class DNN(Judge):
    """One hidden ReLU layer with dropout, on rows scaled as in ``LinearSVM``.

    ``validation_fraction`` of the ``groups`` given to ``fit`` are held out. Training stops after ``patience``
    epochs without a gain on them, and keeps the best epoch's weights. Rows of over 2,048 columns are learned
    from their inner products, which takes ``12 * n_rows**2`` bytes. If that exceeds ``memory``, or narrower
    rows have to be read in several chunks, ``approximate_`` is True.
    """

    def __init__(
        self,
        hidden: int = 128,
        *,
        dropout: float = 0.5,
        learning_rate: float = 0.01,
        batch_size: int = 128,
        max_iter: int = 200,
        patience: int = 5,
        validation_fraction: float = 0.1,
        class_weight: ClassWeight = "balanced",
        memory: int | str = DEFAULT_MEMORY,
        random_state: Seed = 0,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.class_weight = class_weight
        self.memory = memory
        self.random_state = random_state

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Probabilities ``(n, n_classes)``. With balanced class weights they assume even odds."""
        return np.exp(self._class_scores(X))

    def _check_options(self) -> None:
        super()._check_options()
        self._require("hidden", whole=True, below=2**14)
        for name in ("batch_size", "max_iter", "patience"):
            self._require(name, whole=True)
        self._require("dropout", zero=True, below=1)
        self._require("learning_rate", below=10)
        self._require("validation_fraction", below=1)

    def _uses_gram(self) -> bool:
        return True

    def _is_dual(self, n_rows: int, n_columns: int) -> bool:
        return n_columns > WIDE and kernel_bytes(n_rows, n_columns, 2) <= memory_budget(self.memory)

    def _bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        if self._is_dual(n_rows, n_columns):
            return kernel_bytes(n_rows, n_columns, 2)
        return min(16 * n_rows * (n_columns + self.hidden), stream_bytes(memory_budget(self.memory)))

    def _fit(self, X: LazyFeature, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        rng, memory = generator(self.random_state), memory_budget(self.memory)
        train, validation = hold_out(codes, groups, self.validation_fraction, rng)
        inputs: RowFunction
        dual = self._is_dual(len(X), X.n_columns)
        if dual:
            scaling, basis, max_rows = scaling_for_kernels(X, memory // 4), X.take(train), len(X)
            inputs = partial(scaling.kernel, B=basis, kernel=None, dtype=np.float32)
            first_layer = partial(scaling.expansion, basis, kernel=None)
        else:
            space = coordinates_for(X, None, memory, rng)
            inputs, max_rows = space.coordinates, rows_per_chunk(len(X), space.width, memory)
            first_layer = partial(space.linear)
            self.approximate_ = isinstance(space, Landmarks) or len(train) > max_rows
        if len(validation) > max_rows:
            validation = np.sort(rng.choice(validation, max_rows, replace=False))
        held_out = validation, inputs(X.take(validation))
        batches = self._batches(Chunks(X, train, inputs, max_rows, rng), rng)
        _, places, batch = next(batches)
        network = Network(places, batch, self.hidden, len(weights), dual, rng)
        steps = min(max(math.ceil(len(train) / self.batch_size), MIN_STEPS), MAX_STEPS)
        # A batch is too small to share: on a busy machine, threads would mostly wait for each other.
        with one_blas_thread():
            first, *self._layers = self._train(network, batches, steps, held_out, codes, weights, rng)
        del batches, held_out
        self._first_layer = first_layer(first)

    def _train(
        self,
        network: Network,
        batches: Batches,
        steps: int,
        held_out: tuple[np.ndarray, np.ndarray],
        codes: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> list[np.ndarray]:
        """Run epochs of ``steps`` batches, and return the layers that did best on the ``held_out`` rows."""
        weights = (weights[codes] / weights[codes].mean()).astype(np.float32)
        validation, inputs = held_out
        least, best, stale, self.n_iter_ = math.inf, network.layers, 0, 0
        while stale < self.patience and self.n_iter_ < self.max_iter:
            for rows, places, batch in islice(batches, steps):
                kept = rng.random((len(rows), self.hidden), np.float32) >= self.dropout
                mask = kept * np.float32(1 / (1 - self.dropout))
                network.step(batch, places, codes[rows], weights[rows], mask, float(self.learning_rate))
            scores = log_probabilities(inputs @ network.layers[0], network.layers[1:])
            loss = -np.average(scores[np.arange(len(scores)), codes[validation]], weights=weights[validation])
            stale = 0 if loss < least - MIN_GAIN else stale + 1
            if loss < least:
                least, best = loss, [layer.astype(np.float64) for layer in network.layers]
            self.n_iter_ += 1
        self.converged_ = stale >= self.patience
        return best

    def _batches(self, chunks: Chunks, rng: np.random.Generator) -> Batches:
        while True:
            for rows, inputs in chunks:
                count = math.ceil(len(rows) / self.batch_size)
                for places in np.array_split(rng.permutation(len(rows)), count):
                    yield rows[places], places, inputs[places]

    def _state(self) -> State:
        return function_state(self._first_layer) | dict(zip(LATER_LAYERS, self._layers, strict=True))

    def _restore(self, state: State) -> None:
        self._first_layer = restored_function(state, None, memory_budget(self.memory) // 4)
        self._layers = [state[name] for name in LATER_LAYERS]

    def _scores(self, X: LazyFeature) -> np.ndarray:
        pieces = (piece for _, piece in row_chunks(X, 1 << 14))  # so that the hidden layer stays small
        return np.concatenate([log_probabilities(self._first_layer(piece), self._layers) for piece in pieces])


def hold_out(
    codes: np.ndarray, groups: np.ndarray, fraction: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on and to validate on. Every class is trained on.

    With no group to spare, the training rows validate themselves.
    """
    count = int(groups.max()) + 1
    chosen = rng.permutation(count) < math.ceil(fraction * count)
    lost = np.bincount(codes, ~chosen[groups]) == 0
    chosen[groups[lost[codes]]] = False
    train = np.flatnonzero(~chosen[groups])
    return train, np.flatnonzero(chosen[groups]) if chosen.any() else train
