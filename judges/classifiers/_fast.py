"""The judge ``fast``: logistic regression on hashed n-grams of words, for millions of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit

from embedstore._arrays.lazy import LazyFeature, sized_slices

from ._base import DEFAULT_MEMORY, Examples, Judge, State, memory_budget, option
from ._ngrams import N_KINDS, N_SLOTS, PART_STARTS, REPEAT, NgramWeights, distinct_slots, stored_words

_WORDS_AT_ONCE = 1 << 19
_SOLVER_BYTES = 250 * N_SLOTS


@dataclass(eq=False, repr=False)
class NgramLogistic(Judge):
    """Logistic regression on the n-grams of the feature ``words``: the kind of judge that ``load("fast")`` gives.

    It weighs words, pairs of words, and runs of one to three word shapes. Once saved, it reads raw captions
    directly, with NumPy alone. With more than two classes, each is fitted against the rest.

    Parameters
    ----------
    C : float
        The inverse of the penalty.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    max_iter : int
        The most iterations of L-BFGS for one class.
    memory : int or str
        The memory for keeping n-grams, which take 20 bytes a word. Those that do not fit are worked out again in
        every iteration. The ids themselves take 4 bytes a word besides.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    converged_ : bool
        Whether the iterations were enough.

    Examples
    --------
    >>> import pandas as pd, embedstore
    >>> captions = ["my old dog", "my old cat", "a serene dog", "a serene cat", "a serene bus", "my old bus"]
    >>> X = embedstore.encode(pd.DataFrame({"caption": captions}), "words")["words"]
    >>> NgramLogistic().fit(X[:4], ["human", "human", "machine", "machine"]).predict(X[4:]).tolist()
    ['machine', 'human']
    """

    C: float = option(1.0, below=1e9)
    _: KW_ONLY
    max_iter: int = option(300, whole=True, below=2**31)
    memory: int | str = DEFAULT_MEMORY

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        # The lengths are not known yet, so these are long captions of 100 words.
        return min(2400 * n_rows, memory_budget(self.memory)) + min(_SOLVER_BYTES, 50_000 * n_rows)

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        counts = NgramCounts(stored_words(X), memory_budget(self.memory))
        fitted = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        tasks = (examples.y == code for code in fitted)
        self._weights, self.converged_ = counts.fit(tasks, examples.weights, self.C, self.max_iter)

    def _scores(self, X: LazyFeature) -> np.ndarray:
        scores = np.concatenate([self._weights.scores(ids, counts) for ids, counts in stored_words(X)])
        return np.pad(scores, ((0, 0), (1, 0))) if scores.shape[1] == 1 else scores

    def state(self) -> State:
        return self._weights.state()

    def restore(self, state: State) -> None:
        self._weights = NgramWeights.restored(state)


class NgramCounts:
    """The training rows as a sparse matrix of their n-grams, in pieces, and logistic regressions on it.

    A row is divided by the root of its length, and a column is weighted by how rare it is, as in TF-IDF. An
    n-gram in fewer than ``least_count`` captions gets no weight. ``word_scale`` lightens the penalty on single words.
    """

    def __init__(
        self,
        words: Iterable[tuple[np.ndarray, np.ndarray]],
        memory: int,
        least_count: int = 2,
        rarity_power: float = 2,
        word_scale: float = 2,
    ) -> None:
        self._pieces: list[tuple[np.ndarray, np.ndarray]] = []
        for ids, counts in words:
            starts = np.append(0, counts.cumsum())
            for rows in sized_slices(counts, _WORDS_AT_ONCE):
                self._pieces.append((ids[starts[rows.start] : starts[rows.stop]], counts[rows]))
        lengths = np.concatenate([counts for _, counts in self._pieces])
        self._row_scale = 1 / np.sqrt(np.maximum(lengths, 1))
        self._ones = np.ones(N_KINDS * max(len(ids) for ids, _ in self._pieces), np.float32)
        self._kept: list[csr_array] = []

        by_piece = (np.bincount(distinct_slots(*piece).reshape(-1), minlength=N_SLOTS) for piece in self._pieces)
        occurrences = sum(by_piece, np.zeros(N_SLOTS, np.int64))
        self._slots = np.flatnonzero(occurrences[:REPEAT] >= least_count)
        # Repeats and the rarer n-grams share one last column, whose weight stays 0.
        self._columns = np.full(N_SLOTS, len(self._slots), np.int32)
        self._columns[self._slots] = np.arange(len(self._slots))
        rarity = np.log1p(lengths.sum() / np.maximum(occurrences[self._slots], 1e-5 * lengths.sum())) / 8
        self._scale = np.append(rarity**rarity_power * np.where(self._slots < PART_STARTS[1], word_scale, 1), 0)

        for matrix in self._matrices():
            if (memory := memory - matrix.indices.nbytes) < 0:
                break
            self._kept.append(matrix)

    def fit(self, tasks: Iterable[np.ndarray], weights: np.ndarray, C: float, most: int) -> tuple[NgramWeights, bool]:
        """A table with a score for each task's Boolean targets; and whether ``most`` iterations were enough."""
        shares, penalty = weights / weights.sum(), 1 / (C * weights.sum())
        # L-BFGS works on weights that are scaled by the loss's rough curvature, which takes far fewer iterations.
        curvature = self._transposed_times(shares * self._row_scale) * self._scale**2
        steps = 1 / np.sqrt(np.append(0.1 * curvature + penalty, 0.1))

        def loss(solution: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
            slopes, intercept = solution[:-1] * steps[:-1], solution[-1] * steps[-1]
            scaled = (slopes * self._scale).astype(np.float32)
            scores = np.concatenate([matrix @ scaled for matrix in self._matrices()]) * self._row_scale + intercept
            errors = shares * (expit(scores) - targets)
            gradient = np.append(self._transposed_times(errors) * self._scale + penalty * slopes, errors.sum())
            entropy = shares @ (np.logaddexp(0, scores) - targets * scores)
            return entropy + penalty * slopes @ slopes / 2, gradient * steps

        options = {"maxiter": most, "maxcor": 5, "ftol": 1e-5}
        fits = [minimize(loss, np.zeros(len(steps)), (own,), "L-BFGS-B", jac=True, options=options) for own in tasks]
        stacked = np.column_stack([fit.x * steps * np.append(self._scale, 1) for fit in fits])
        return NgramWeights(self._slots, stacked[:-2], stacked[-1]), all(fit.status != 1 for fit in fits)

    def _transposed_times(self, values: np.ndarray) -> np.ndarray:
        ends = np.cumsum([len(counts) for _, counts in self._pieces])
        pieces = zip(self._matrices(), np.split((values * self._row_scale).astype(np.float32), ends[:-1]), strict=True)
        return sum((matrix.T @ own for matrix, own in pieces), np.zeros(len(self._scale)))

    def _matrices(self) -> Iterator[csr_array]:
        yield from self._kept
        for ids, counts in self._pieces[len(self._kept) :]:
            columns = self._columns[distinct_slots(ids, counts).T].reshape(-1)
            offsets = np.append(0, N_KINDS * counts.cumsum()).astype(np.int32)
            yield csr_array((self._ones[: len(columns)], columns, offsets), (len(counts), len(self._scale)))
