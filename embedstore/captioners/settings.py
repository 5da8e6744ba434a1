"""The choices that users make in training a captioner, and in decoding from it.

The optional packages that captioners need.
"""

from dataclasses import dataclass
from importlib import import_module

from .._arrays.ranges import number_below, whole_number
from ..errors import InputError

ARCHITECTURES = ("init-inject", "pre-inject", "par-inject", "merge")
CELLS = ("lstm", "gru", "rnn")
EMBEDDINGS = ("learned", "skip-gram")
PHOTO_COUNTS = "Photos: {train:,} train, {validation:,} validate, {test:,} test."


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The network and its training. docs/captioners.md describes each field."""

    architecture: str = "init-inject"
    cell: str = "lstm"
    state_size: int = 256
    embedding_size: int = 128
    embeddings: str = "learned"
    min_count: int = 4
    dropout: float = 0.3
    word_dropout: float = 0.2
    image_dropout: float = 0.5
    learning_rate: float = 0.01
    weight_decay: float = 0.2
    batch_size: int = 64
    epochs: int = 40
    patience: int = 2
    seed: int = 0
    blind: bool = False

    def __post_init__(self) -> None:
        for name, choices in {"architecture": ARCHITECTURES, "cell": CELLS, "embeddings": EMBEDDINGS}.items():
            if getattr(self, name) not in choices:
                raise InputError(f"There is no {name} {getattr(self, name)!r}. Choose from: {', '.join(choices)}.")
        for name in ("state_size", "embedding_size", "min_count", "batch_size", "epochs", "patience", "seed"):
            object.__setattr__(self, name, whole_number(_spoken(name), getattr(self, name), 0 if name == "seed" else 1))
        for name in ("dropout", "word_dropout", "image_dropout", "learning_rate", "weight_decay"):
            object.__setattr__(self, name, number_below(_spoken(name), getattr(self, name), 1))
        if not self.learning_rate:
            raise InputError("With a learning rate of 0 nothing is learned. Choose one above 0.")


@dataclass(frozen=True)
class Decoding:
    """How words are chosen: by beam search, or with a ``temperature`` by sampling."""

    beam: int = 3
    length_penalty: float = 1.0
    max_words: int = 20
    temperature: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in {"beam": 1, "max_words": 1, "seed": 0}.items():
            whole_number(_spoken(name), getattr(self, name), least)
        number_below("The length penalty", self.length_penalty, 10)
        if self.temperature is not None and not number_below("The temperature", self.temperature):
            raise InputError("The temperature must be above 0. For the likeliest word at each step, use --beam 1.")


def _spoken(field: str) -> str:
    return f"The {field.replace('_', ' ')}"


def require(who: str, extra: str, *packages: str) -> None:
    for package in packages:
        try:
            import_module(package)
        except ModuleNotFoundError:
            raise InputError(
                f'{who} need {package}, which is not installed. Run pip install ".[{extra}]" in the embedstore folder.'
            ) from None


def require_torch() -> None:
    require("Captioners", "embed", "torch", "safetensors")
