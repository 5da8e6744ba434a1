"""Training a captioner: epochs until the validation perplexity stops falling, with a checkpoint after each."""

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

from .._errors import InputError, differences
from .._io.extras import needing
from .._io.urls import local_path
from ..encoders.models._device import choose_device
from ..store._locations import PathLike, claimed
from ..store._store import Store
from ..store._store import open as open_store
from ._captioner import Captioner, load
from ._data import END, START, TRAIN, VALIDATION, Corpus, Vocabulary, read_corpus
from ._files import CHECKPOINT, DESCRIPTION, Record, read_model, write_model
from ._network import WordModel
from ._settings import PHOTO_COUNTS, Settings

# Training reads no more of a caption. One pasted page would otherwise set the memory that a batch needs.
MAX_TRAINING_WORDS = 100
_MAX_GRADIENT_NORM = 5.0


def train(
    store: Store | PathLike,
    path: PathLike,
    settings: Settings | None = None,
    *,
    feature: str | None = None,
    test_share: float = 0,
    split: str | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Captioner:
    """Train a captioner on a store's human captions and image vectors.

    The same call resumes an interrupted run, or returns a finished one. Memory holds one float32 vector for each photo.

    Parameters
    ----------
    store : Store or path
        A store with the columns ``image`` and ``caption``.
    path : path
        The model's folder. One that holds anything but this very run is refused.
    settings : Settings, optional
        The network and its training.
    feature : str, optional
        A stored image vector, or several joined by ``+``. The default is ``siglip-image``, or else the first one.
    test_share : float, default 0
        The share of the photos, the last by name, to set aside, unless the ``split`` column names test photos.
    split : str, optional
        The column of train, val and test to follow: by default ``split``, if there is one. "none" ignores it.
    device : str, default "auto"
        Where to train, such as "cpu" or "cuda:0".
    progress : bool, default False
        Report each epoch on standard error.

    Returns
    -------
    Captioner
        The weights of the epoch with the lowest validation perplexity.

    Examples
    --------
    >>> import numpy as np, pandas as pd, embedstore
    >>> rows = pd.DataFrame({"image": range(40), "caption": ["A cat sleeps.", "A dog runs."] * 20})
    >>> store = embedstore.create("pets.zarr", rows)
    >>> _ = store.add("mine", np.eye(2)[[0, 1] * 20])
    >>> captioner = train(store, "pets", Settings(state_size=16, batch_size=4, epochs=5), feature="mine")
    >>> captioner.describe([[0, 1]])
    ['a dog runs']
    """
    corpus = read_corpus(store if isinstance(store, Store) else open_store(store), feature, test_share, split)
    return train_on(corpus, local_path(path, "A captioner"), settings or Settings(), device, progress)


def train_on(corpus: Corpus, folder: Path, settings: Settings, device: str, progress: bool) -> Captioner:
    """Train as `train` does, on a corpus that has been read already."""
    torch_device, record = choose_device(device), new_record(corpus, settings)
    with claimed(folder.resolve()):
        if check_folder(folder, record):
            _report(progress, f"{folder} is trained already.")
        else:
            outline = f"{settings.architecture} on {corpus.recipe.feature}, {len(record.words):,} words, {torch_device}"
            _report(progress, f"{folder}: {outline}. {PHOTO_COUNTS.format(**corpus.photo_counts)}")
            with torch.random.fork_rng([torch_device] if torch_device.type == "cuda" else []):
                _fit(corpus, folder, record, torch_device, progress)
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return load(folder, device=device)


def new_record(corpus: Corpus, settings: Settings) -> Record:
    """Return the Record of a run that has not started, with its vocabulary."""
    if settings.embeddings == "skip-gram":
        with needing("skip-gram", "`embeddings='skip-gram'`"):
            import gensim  # noqa: F401  (so that a comparison fails before it trains anything)
    words = Vocabulary.of(corpus.side(TRAIN)["words"], settings.min_count).words
    return Record(settings, corpus.recipe, corpus.digest, words, sorted(set(corpus.seen["image"])))


def check_folder(folder: Path, wanted: Record) -> bool:
    """Return whether the ``wanted`` run is finished in a folder. A folder with anything else is refused."""
    finished = (folder / DESCRIPTION).is_file()
    if not finished and not (folder / CHECKPOINT).is_file():
        if folder.is_file() or any(not file.name.startswith(CHECKPOINT) for file in folder.glob("*")):
            raise InputError(f"{folder} exists, and holds no captioner. Name a new or empty folder.")
        return False
    found, _ = read_model(folder, finished)
    old, new = ({**asdict(record.settings), "feature": record.recipe.feature} for record in (found, wanted))
    if (changes := differences(old, new)) or found.data_digest != wanted.data_digest:
        raise InputError(
            f"{folder} holds another run, with {changes or 'other captions, vectors or splits'}. "
            "Choose another folder, or delete this one."
        )
    return finished


def _fit(corpus: Corpus, folder: Path, record: Record, device: torch.device, progress: bool) -> None:
    """Run the remaining epochs, from the folder's checkpoint if it has one, and write the model."""
    learner, training, validation = prepare(corpus, record, device)
    if (folder / CHECKPOINT).is_file():
        record, tensors = read_model(folder, finished=False)
        learner.restore(tensors)
        _report(progress, f"Resuming after epoch {len(record.perplexities)}.")
    history, settings = record.perplexities, record.settings
    with tqdm(total=len(training), unit=" captions", leave=False, disable=None if progress else True) as bar:
        while not history or (len(history) < settings.epochs and _epochs_since_best(history) < settings.patience):
            start = time.perf_counter()
            bar.reset()
            learner.run_epoch(training, len(history), bar.update)
            perplexity = learner.perplexity(validation)
            if not math.isfinite(perplexity):
                raise InputError(f"Training diverged in epoch {len(history) + 1}. Lower `learning_rate`.")
            history.append(perplexity)
            if _epochs_since_best(history) == 0:
                learner.best.load_state_dict(learner.average.state_dict())
            record.seconds += time.perf_counter() - start
            write_model(folder, record, learner.tensors(), finished=False)
            _report(progress, f"epoch {len(history)}: validation perplexity {perplexity:.2f}")
    if _epochs_since_best(history) == 0:
        _report(progress, f"Stopped by `epochs={settings.epochs}`, while the perplexity was still falling.")
    write_model(folder, record, learner.best.state_dict(), finished=True)


def _epochs_since_best(perplexities: list[float]) -> int:
    return len(perplexities) - 1 - int(np.argmin(perplexities))


def _report(progress: bool, line: str) -> None:
    if progress:
        tqdm.write(line, file=sys.stderr)


class Batch(NamedTuple):
    vectors: Tensor  # (n, image width)
    words: Tensor  # (steps, n), from the start mark on
    real: Tensor  # the positions in words.flatten() that are not padding
    targets: Tensor  # the word after each of those


class CaptionSet:
    """Captions as word numbers, served in batches of similar length so that little is computed on padding.

    Caption ``i`` describes the photo ``vectors[photos[i]]``.
    """

    def __init__(self, captions: Sequence[list[int]], photos: np.ndarray, vectors: Tensor) -> None:
        marked = [[START, *ids, END][: MAX_TRAINING_WORDS + 2] for ids in captions]
        self.ids = np.array([number for ids in marked for number in ids])
        self._steps = np.array([len(ids) - 1 for ids in marked])
        self._starts = np.cumsum(self._steps + 1) - self._steps - 1
        self._photos, self._vectors = photos, vectors
        self.n_targets = int(self._steps.sum())

    def __len__(self) -> int:
        return len(self._steps)

    def batches(self, size: int, random: np.random.Generator | None = None) -> Iterator[Batch]:
        """Yield batches of ``size`` captions: shuffled by ``random``, or else from the shortest to the longest."""
        # The jitter mixes neighbouring lengths: a batch of one length would teach where captions end.
        order = np.argsort(self._steps + (random.uniform(0, 3, len(self)) if random else 0), kind="stable")
        starts = np.arange(0, len(self), size)
        for start in random.permutation(starts) if random else starts:
            chosen = order[start : start + size]
            steps = self._steps[chosen]
            step = np.arange(steps.max())[:, None]
            places, real = self._starts[chosen] + np.minimum(step, steps), np.flatnonzero(step < steps)
            arrays = self._photos[chosen], self.ids[places], real, self.ids[places.ravel()[real] + 1]
            photos, *rest = (torch.from_numpy(array).to(self._vectors.device) for array in arrays)
            yield Batch(self._vectors[photos], *rest)


class Learner:
    """A network in training, with its optimiser, a running average of its weights, and the best average so far."""

    def __init__(self, network: WordModel) -> None:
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
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        self._optimiser = torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), weight_decay=decay, fused=True)

    def run_epoch(self, examples: CaptionSet, epoch: int, advance: Callable[[int], object]) -> None:
        """Train for one epoch, and call ``advance`` with the size of each batch.

        The random draws depend on the seed and ``epoch`` alone, so a resumed run repeats them.
        """
        random, size = np.random.default_rng([self.settings.seed, epoch]), self.settings.batch_size
        torch.manual_seed(random.integers(2**63))
        n_batches, averages = math.ceil(len(examples) / size), list(self.average.parameters())
        for step, batch in enumerate(examples.batches(size, random), epoch * n_batches):
            self._optimiser.zero_grad()
            # One divisor for all batches, or the words of short captions would weigh more.
            (_loss(self.network, batch) * (n_batches / examples.n_targets)).backward()
            nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM)
            self._optimiser.step()
            # The average looks back about one epoch, and less while training is young.
            share = max(1 / n_batches, 9 / (step + 10))
            with torch.no_grad():
                for average, weight in zip(averages, self._weights, strict=True):
                    average.lerp_(weight, share)
            advance(len(batch.vectors))

    @torch.no_grad()
    def perplexity(self, examples: CaptionSet) -> float:
        """Return the perplexity of the averaged weights on these examples."""
        losses = torch.stack([_loss(self.average, batch) for batch in examples.batches(4 * self.settings.batch_size)])
        return (losses.cpu().double().sum() / examples.n_targets).exp().item()

    def tensors(self) -> dict[str, Tensor]:
        """Return all that a checkpoint needs, as `restore` takes it."""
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


def _loss(network: WordModel, batch: Batch) -> Tensor:
    """Return a batch's summed cross-entropy. The softmax, which costs most, is not taken at padded positions."""
    outputs, _ = network.read(batch.words, network.begin(batch.vectors))
    logits = network.logits(outputs.flatten(0, 1).index_select(0, batch.real))
    return nn.functional.cross_entropy(logits, batch.targets, reduction="sum")


def prepare(corpus: Corpus, record: Record, device: torch.device) -> tuple[Learner, CaptionSet, CaptionSet]:
    """Return a new network, and the training and validation examples. Only training rows initialise the network."""
    settings, vocabulary, vectors = record.settings, Vocabulary(record.words), torch.from_numpy(corpus.vectors)
    sides, on_device = [corpus.side(TRAIN), corpus.side(VALIDATION)], vectors.to(device)
    ids = [[vocabulary.encode(caption) for caption in rows["words"]] for rows in sides]
    training, validation = (CaptionSet(ids[n], rows["vector"].to_numpy(), on_device) for n, rows in enumerate(sides))

    torch.manual_seed(settings.seed % 2**64)
    network = WordModel(settings, len(vocabulary), vectors.shape[1])
    network.standardise_like(vectors[sides[0]["vector"].unique()])
    counts = np.bincount(training.ids[training.ids != START], minlength=len(vocabulary)) + 1
    network.word_bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))
    if settings.embeddings == "skip-gram":
        embeddings = network.embedding.weight.data
        embeddings.copy_(torch.from_numpy(skip_gram(ids[0], embeddings.numpy(), settings.seed)))
    return Learner(network.to(device)), training, validation


def skip_gram(captions: Sequence[list[int]], initial: np.ndarray, seed: int) -> np.ndarray:
    """Return the ``(n_words, width)`` embeddings ``initial``, with skip-gram vectors for the words in ``captions``."""
    from gensim.models import Word2Vec

    sentences = [[str(number) for number in (START, *ids, END)] for ids in captions]
    # A second worker would make the result depend on timing.
    options = {"sg": 1, "window": 5, "negative": 5, "epochs": 10, "min_count": 1, "workers": 1}
    model = Word2Vec(sentences, vector_size=initial.shape[1], seed=seed % 2**32, **options)
    # Skip-gram vectors share a large mean. Centred and at unit length, they are on the scale of a random start.
    vectors = model.wv.vectors - model.wv.vectors.mean(axis=0)
    embeddings = initial.copy()
    embeddings[list(map(int, model.wv.index_to_key))] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return embeddings
