"""One recurrent language model, and the four places at which the image can enter it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._data import START, UNKNOWN
from ._settings import Settings

_CELLS = {"gru": nn.GRU, "lstm": nn.LSTM, "rnn": nn.RNN}
# A scaled image vector's usual length. At unit variance, each of Adam's steps would throw its projection too far.
_IMAGE_LENGTH = 4


class Memory(NamedTuple):
    """What a batch of captions carries from word to word."""

    image: Tensor  # (n, width), projected once
    state: Tensor  # (1, n, state size), or (2, n, state size) for an LSTM

    def take(self, rows: Tensor) -> "Memory":
        return Memory(self.image.index_select(0, rows), self.state.index_select(1, rows))


class WordModel(nn.Module):
    """The captioner's network. ``begin`` takes the image, ``read`` takes words, and ``logits`` scores the next word."""

    image_mean: Tensor
    image_scale: Tensor

    def __init__(self, settings: Settings, n_words: int, image_width: int) -> None:
        super().__init__()
        self.settings = settings
        word, state = settings.embedding_size, settings.state_size
        self.register_buffer("image_mean", torch.zeros(image_width))
        self.register_buffer("image_scale", torch.ones(image_width))
        self.projection = nn.Linear(image_width, state if settings.architecture == "init-inject" else word)
        self.embedding = nn.Embedding(n_words, word)
        self.rnn = _CELLS[settings.cell](2 * word if settings.architecture == "par-inject" else word, state)
        self.readout = nn.Linear(state, word)
        self.word_bias = nn.Parameter(torch.zeros(n_words))
        nn.init.normal_(self.embedding.weight, std=word**-0.5)

    def standardise_like(self, vectors: Tensor) -> None:
        """Set the image scaling from training vectors. It is zero for a constant column, and for a blind network."""
        spread, mean = torch.std_mean(vectors, dim=0, correction=0)
        self.image_mean.copy_(mean)
        gain = 0 if self.settings.blind else _IMAGE_LENGTH / len(mean) ** 0.5
        self.image_scale.copy_(torch.where(spread > 1e-6 * spread.max(), gain / spread, 0))

    def begin(self, vectors: Tensor) -> Memory:
        """Return the memory before the first word, for image vectors of shape ``(n, image width)``."""
        image = self.projection(self._drop((vectors - self.image_mean) * self.image_scale, self.settings.image_dropout))
        shape = (2 if self.settings.cell == "lstm" else 1, len(image), self.settings.state_size)
        if self.settings.architecture == "init-inject":
            return Memory(image, image.expand(shape).contiguous())
        if self.settings.architecture == "pre-inject":
            return Memory(image, self._recur(image[None], image.new_zeros(shape))[1])
        return Memory(image, image.new_zeros(shape))

    def read(self, words: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Read ``(steps, n)`` words. Returns ``(steps, n, embedding size)`` outputs, and the memory after them."""
        if self.training:
            # With gaps in the caption so far, the network has to consult the image.
            hidden = torch.rand(words.shape, device=words.device) < self.settings.word_dropout
            words = words.masked_fill(hidden & (words != START), UNKNOWN)
        inputs = self._drop(self.embedding(words), self.settings.dropout)
        if self.settings.architecture == "par-inject":
            inputs = torch.cat([inputs, memory.image.expand(len(words), -1, -1)], dim=2)
        states, state = self._recur(inputs, memory.state)
        outputs = self.readout(self._drop(states, self.settings.dropout))
        if self.settings.architecture == "merge":
            # The sum of two projections is one layer over both inputs, with the image's half computed once.
            outputs = outputs + memory.image
        return outputs, Memory(memory.image, state)

    def logits(self, outputs: Tensor) -> Tensor:
        """Score every word. The embeddings are also the output layer, so that a rare word has one vector to learn."""
        return nn.functional.linear(outputs, self.embedding.weight, self.word_bias)

    def _recur(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if self.settings.cell != "lstm":
            return self.rnn(inputs, state)
        states, pair = self.rnn(inputs, (state[:1], state[1:]))
        return states, torch.cat(pair)

    def _drop(self, values: Tensor, share: float) -> Tensor:
        """Apply dropout in training."""
        if not self.training or values.device.type != "cpu":
            return nn.functional.dropout(values, share, self.training)
        # torch's own spends a sixth of a CPU epoch on random numbers. This cuts each one into four.
        bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: values.numel()].view(values.shape) >= int(share * 2**16) - 2**15
        return values * kept.to(values.dtype).div_(1 - share)
