"""``train``: epochs until the validation perplexity stops falling, with a checkpoint after each.

Captions as batches of similar length, so that little is computed on padding.

A network in training: its optimiser, the running average of its weights, and the best average so far.

First word embeddings from skip-gram with negative sampling.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..encoders.models.device import choose_device
from ..errors import InputError
from ..store.locations import PathLike, claimed
from ..store.store import Store
from ..store.store import open as open_store
from . import _files as saved
from ._data import END, START, TRAIN, VALIDATION, Corpus, Vocabulary, read_corpus
from ._network import Network
from .captioner import Captioner, load
from .settings import PHOTO_COUNTS, Settings, require

# One pasted page would otherwise set the memory that a batch needs.
MOST_WORDS = 100


class Batch(NamedTuple):
    vectors: Tensor  # (n, image width)
    words: Tensor  # (steps, n), from the start mark on
    real: Tensor  # the positions in words.flatten() that are not padding
    targets: Tensor  # the word after each of those


class Examples:
    """Caption ``i`` describes the photo ``vectors[photos[i]]``."""

    def __init__(self, captions: Sequence[list[int]], photos: np.ndarray, vectors: Tensor) -> None:
        marked = [[START, *ids, END][: MOST_WORDS + 2] for ids in captions]
        self._ids = np.array([number for ids in marked for number in ids])
        self._steps = np.array([len(ids) - 1 for ids in marked])
        self._starts = np.cumsum(self._steps + 1) - self._steps - 1
        self._photos, self._vectors = photos, vectors
        self.n_targets = int(self._steps.sum())

    def __len__(self) -> int:
        return len(self._steps)

    def word_counts(self, n_words: int) -> np.ndarray:
        return np.bincount(self._ids[self._ids != START], minlength=n_words)

    def batches(self, size: int, random: np.random.Generator | None = None) -> Iterator[Batch]:
        # The jitter mixes neighbouring lengths: a batch of one length would teach where captions end.
        order = np.argsort(self._steps + (random.uniform(0, 3, len(self)) if random else 0), kind="stable")
        starts = np.arange(0, len(self), size)
        for start in random.permutation(starts) if random else starts:
            yield self._batch(order[start : start + size])

    def _batch(self, chosen: np.ndarray) -> Batch:
        steps = self._steps[chosen]
        step = np.arange(steps.max())[:, None]
        places, real = self._starts[chosen] + np.minimum(step, steps), np.flatnonzero(step < steps)
        arrays = self._photos[chosen], self._ids[places], real, self._ids[places.ravel()[real] + 1]
        photos, *rest = (torch.from_numpy(array).to(self._vectors.device) for array in arrays)
        return Batch(self._vectors[photos], *rest)


_MOST_GRADIENT = 5.0


class Learner:
    def __init__(self, network: Network) -> None:
        self.network, self.settings = network, network.settings
        self.average, self.best = deepcopy(network).eval(), deepcopy(network).eval()
        self._networks = nn.ModuleDict({"network": network, "average": self.average, "best": self.best})
        for each in (network, self.average, self.best):
            each.rnn.flatten_parameters()
        self._weights = list(network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self._weights if weight.ndim > 1]},
            {"params": [weight for weight in self._weights if weight.ndim == 1], "weight_decay": 0},
        ]
        self._optimiser = torch.optim.AdamW(
            groups,
            self.settings.learning_rate,
            betas=(0.9, 0.99),
            weight_decay=self.settings.weight_decay,
            fused=True,
        )

    def run_epoch(self, examples: Examples, epoch: int, advance: Callable[[int], object]) -> None:
        """Its draws depend on the seed and ``epoch`` alone, so a resumed run repeats them."""
        random, size = np.random.default_rng([self.settings.seed, epoch]), self.settings.batch_size
        torch.manual_seed(random.integers(2**63))
        n_batches, averages = math.ceil(len(examples) / size), list(self.average.parameters())
        for step, batch in enumerate(examples.batches(size, random), epoch * n_batches):
            self._optimiser.zero_grad()
            # One divisor for all batches, or the words of short captions would weigh more.
            (_loss(self.network, batch) * (n_batches / examples.n_targets)).backward()
            nn.utils.clip_grad_norm_(self._weights, _MOST_GRADIENT)
            self._optimiser.step()
            # The average looks back about one epoch, and less while training is young.
            share = max(1 / n_batches, 9 / (step + 10))
            with torch.no_grad():
                for average, weight in zip(averages, self._weights, strict=True):
                    average.lerp_(weight, share)
            advance(len(batch.vectors))

    @torch.no_grad()
    def perplexity(self, examples: Examples) -> float:
        losses = torch.stack([_loss(self.average, batch) for batch in examples.batches(4 * self.settings.batch_size)])
        return (losses.cpu().double().sum() / examples.n_targets).exp().item()

    def keep_average(self) -> None:
        self.best.load_state_dict(self.average.state_dict())

    def tensors(self) -> dict[str, Tensor]:
        moments = self._optimiser.state_dict()["state"]
        named = {f"adam.{number}.{name}": value for number in moments for name, value in moments[number].items()}
        return {**self._networks.state_dict(), **named}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self._networks.load_state_dict({name: tensors[name] for name in self._networks.state_dict()})
        state = self._optimiser.state_dict()
        for key in (key for key in tensors if key.startswith("adam.")):
            _, number, name = key.split(".")
            state["state"].setdefault(int(number), {})[name] = tensors[key]
        self._optimiser.load_state_dict(state)


def _loss(network: Network, batch: Batch) -> Tensor:
    """Summed cross-entropy. The softmax, which costs most, is taken at real positions only."""
    outputs, _ = network.read(batch.words, network.begin(batch.vectors))
    logits = network.logits(outputs.flatten(0, 1).index_select(0, batch.real))
    return nn.functional.cross_entropy(logits, batch.targets, reduction="sum")


WINDOW, NEGATIVES, PASSES = 5, 5, 10


def skip_gram(captions: Sequence[list[int]], first: np.ndarray, seed: int) -> np.ndarray:
    """``first``, ``(n_words, width)``, with the vectors of the words in ``captions`` replaced."""
    from gensim.models import Word2Vec

    sentences = [[str(number) for number in (START, *ids, END)] for ids in captions]
    # A second worker would make the result depend on timing.
    model = Word2Vec(
        sentences,
        vector_size=first.shape[1],
        sg=1,
        window=WINDOW,
        negative=NEGATIVES,
        epochs=PASSES,
        min_count=1,
        seed=seed % 2**32,
        workers=1,
    )
    # All of them lean one way. Without that, and at unit length, they are on the scale of a random start.
    vectors = model.wv.vectors - model.wv.vectors.mean(axis=0)
    embeddings = first.copy()
    embeddings[list(map(int, model.wv.index_to_key))] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return embeddings


def train(
    store: Store | PathLike,
    path: PathLike,
    settings: Settings | None = None,
    *,
    feature: str | None = None,
    test_share: float = 0,
    device: str = "auto",
    progress: bool = False,
) -> Captioner:
    """Train on a store's human captions and image vectors, into the folder ``path``.

    The same call resumes an interrupted run, or returns a finished one. ``test_share`` sets aside the last photos
    by name, unless a ``split`` column names test photos. Memory holds one float32 vector for each photo.

    >>> train("stores/coco.zarr", "models/merge", Settings(architecture="merge"), feature="resnet18")
    """
    corpus = read_corpus(store if isinstance(store, Store) else open_store(store), feature, test_share)
    return train_on(corpus, Path(path).expanduser(), settings or Settings(), device, progress)


def train_on(corpus: Corpus, folder: Path, settings: Settings, device: str, progress: bool) -> Captioner:
    chosen, record = choose_device(device), new_record(corpus, settings)
    with claimed(folder.resolve()):
        if check_folder(folder, record):
            _say(progress, f"{folder} is trained already.")
        else:
            _say(
                progress,
                f"{folder}: {settings.architecture} on {corpus.recipe.feature}, {len(record.words):,} words, {chosen}. "
                + PHOTO_COUNTS.format(**corpus.photo_counts),
            )
            with torch.random.fork_rng([chosen] if chosen.type == "cuda" else []):
                _fit(corpus, folder, record, chosen, progress)
        (folder / saved.CHECKPOINT).unlink(missing_ok=True)
    return load(folder, device=device)


def new_record(corpus: Corpus, settings: Settings) -> saved.Record:
    if settings.embeddings == "skip-gram":
        require("Skip-gram embeddings", "skip-gram", "gensim")
    words = Vocabulary.of(corpus.side(TRAIN)["words"], settings.min_count).words
    return saved.Record(settings, corpus.recipe, corpus.digest, words, sorted(set(corpus.seen["image"])))


def check_folder(folder: Path, wanted: saved.Record) -> bool:
    """Whether this very run is finished there. Anything but this run is refused, and never overwritten."""
    finished = (folder / saved.DESCRIPTION).is_file()
    if not finished and not (folder / saved.CHECKPOINT).is_file():
        if folder.is_file() or any(not file.name.startswith(saved.CHECKPOINT) for file in folder.glob("*")):
            raise InputError(f"{folder} exists, and holds no captioner. Name a new or empty folder.")
        return False
    found, _ = saved.read_model(folder) if finished else saved.read_checkpoint(folder)
    old, new = ({**asdict(record.settings), "feature": record.recipe.feature} for record in (found, wanted))
    differences = [f"{name.replace('_', ' ')} {old[name]}, not {new[name]}" for name in old if old[name] != new[name]]
    if differences or found.data_digest != wanted.data_digest:
        raise InputError(
            f"{folder} holds another run, with {'; '.join(differences) or 'other captions, vectors or splits'}. "
            "Choose another folder, or delete this one."
        )
    return finished


def prepare(corpus: Corpus, record: saved.Record, device: torch.device) -> tuple[Learner, Examples, Examples]:
    """A new network, with the training and validation examples. All that it starts from is of the training rows."""
    settings, vocabulary, vectors = record.settings, Vocabulary(record.words), torch.from_numpy(corpus.vectors)
    sides, on_device = [corpus.side(TRAIN), corpus.side(VALIDATION)], vectors.to(device)
    ids = [[vocabulary.encode(caption) for caption in rows["words"]] for rows in sides]
    training, validation = (Examples(ids[n], rows["vector"].to_numpy(), on_device) for n, rows in enumerate(sides))

    torch.manual_seed(settings.seed % 2**64)
    network = Network(settings, len(vocabulary), vectors.shape[1])
    network.standardise_like(vectors[sides[0]["vector"].unique()])
    counts = training.word_counts(len(vocabulary)) + 1
    network.word_bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))
    if settings.embeddings == "skip-gram":
        embeddings = network.embedding.weight.data
        embeddings.copy_(torch.from_numpy(skip_gram(ids[0], embeddings.numpy(), settings.seed)))
    return Learner(network.to(device)), training, validation


def _fit(corpus: Corpus, folder: Path, record: saved.Record, device: torch.device, progress: bool) -> None:
    learner, training, validation = prepare(corpus, record, device)
    if (folder / saved.CHECKPOINT).is_file():
        record, tensors = saved.read_checkpoint(folder)
        learner.restore(tensors)
        _say(progress, f"Resuming after epoch {len(record.perplexities)}.")
    history, settings = record.perplexities, record.settings
    with tqdm(total=len(training), unit=" captions", leave=False, disable=None if progress else True) as bar:
        while not history or (len(history) < settings.epochs and _since_best(history) < settings.patience):
            start = time.perf_counter()
            bar.reset()
            learner.run_epoch(training, len(history), bar.update)
            if not math.isfinite(perplexity := learner.perplexity(validation)):
                raise InputError(f"Training diverged in epoch {len(history) + 1}. Lower --learning-rate.")
            history.append(perplexity)
            if not _since_best(history):
                learner.keep_average()
            record.seconds += time.perf_counter() - start
            folder.mkdir(parents=True, exist_ok=True)
            saved.write_checkpoint(folder, record, learner.tensors())
            _say(progress, f"epoch {len(history)}: validation perplexity {perplexity:.2f}")
    if not _since_best(history):
        _say(progress, f"Stopped by --epochs {settings.epochs}, while the perplexity was still falling.")
    saved.write_model(folder, record, learner.best.state_dict())


def _since_best(perplexities: list[float]) -> int:
    return len(perplexities) - 1 - int(np.argmin(perplexities))


def _say(progress: bool, line: str) -> None:
    if progress:
        tqdm.write(line, file=sys.stderr)
