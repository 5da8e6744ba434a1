"""The settings of training and decoding. It imports no torch."""

from dataclasses import dataclass

from .._arrays.ranges import number_below, whole_number
from .._errors import InputError

ARCHITECTURES = ("init-inject", "pre-inject", "par-inject", "merge")
CELLS = ("lstm", "gru", "rnn")
EMBEDDINGS = ("learned", "skip-gram")
PHOTO_COUNTS = "Photos: {train:,} train, {validation:,} validate, {test:,} test."


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The shape of a captioner's network, and how it is trained. The defaults suit about a thousand photos.

    Parameters
    ----------
    architecture : {"init-inject", "pre-inject", "par-inject", "merge"}, default "init-inject"
        Where the image enters: as the first state, as the first input, beside each word, or after the recurrent layer.
    cell : {"lstm", "gru", "rnn"}, default "lstm"
        The recurrent layer. "rnn" is the plain tanh one.
    state_size, embedding_size : int, default 256 and 128
        The widths of the recurrent layer and of a word vector.
    embeddings : {"learned", "skip-gram"}, default "learned"
        Whether word vectors start at random or from skip-gram, which needs gensim. Both are trained further.
    min_count : int, default 4
        Words that occur less often in the training captions are never written.
    dropout, image_dropout : float, default 0.3 and 0.5
        The dropout on word vectors and the recurrent layer's output, and that on the image vector.
    word_dropout : float, default 0.2
        The share of the words read so far that training hides.
    learning_rate, weight_decay : float, default 0.01 and 0.2
        The settings of the AdamW optimiser.
    batch_size : int, default 64
        The number of captions in a step.
    epochs, patience : int, default 40 and 2
        Training stops after ``epochs`` epochs, or after ``patience`` epochs without a lower validation perplexity.
    seed : int, default 0
        Decides the first weights, the batches and dropout.
    blind : bool, default False
        Hide the image from the network, as a control.

    Examples
    --------
    >>> Settings(architecture="merge", state_size=512).cell
    'lstm'
    """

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
            object.__setattr__(self, name, whole_number(f"`{name}`", getattr(self, name), 0 if name == "seed" else 1))
        for name in ("dropout", "word_dropout", "image_dropout", "learning_rate", "weight_decay"):
            object.__setattr__(self, name, number_below(f"`{name}`", getattr(self, name), 1))
        if not self.learning_rate:
            raise InputError("With `learning_rate=0` nothing is learned. Choose one above 0.")


@dataclass(frozen=True)
class Decoding:
    """How a captioner chooses its words: by beam search, or by sampling if there is a ``temperature``.

    Parameters
    ----------
    beam : int, default 3
        The number of unfinished captions that the search keeps at each step. 1 is greedy.
    length_penalty : float, default 1.0
        Finished captions rank by their log-probability over ``(words + 1) ** length_penalty``.
    max_words : int, default 20
        The length of the longest caption.
    temperature : float, optional
        Sample each word in place of the search. At 1, words are drawn with the model's own probabilities.
    seed : int, default 0
        Decides the samples.

    Examples
    --------
    >>> Decoding(beam=5)
    Decoding(beam=5, length_penalty=1.0, max_words=20, temperature=None, seed=0)
    """

    beam: int = 3
    length_penalty: float = 1.0
    max_words: int = 20
    temperature: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in {"beam": 1, "max_words": 1, "seed": 0}.items():
            whole_number(f"`{name}`", getattr(self, name), least)
        number_below("`length_penalty`", self.length_penalty, 10)
        if self.temperature is not None and not number_below("`temperature`", self.temperature):
            raise InputError("`temperature` must be above 0. For the likeliest word at each step, use `beam=1`.")
