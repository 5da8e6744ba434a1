"""Encoders that an exported judge holds as ONNX graphs. They need ONNX Runtime and tokenizers, and no torch.

``models._export`` makes them. In a judge's state, ``exported/graphs`` lists each one's settings, and the arrays under
``exported/N/`` are its graph, its weights and its tokenizer.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from .._arrays.threads import cpu_count
from .._errors import InputError
from .._io.extras import needing
from ..photos._photos import Framing
from ._interface import Encoder, Feature, Items, Model
from .specs._framing import QuickFraming
from .specs._tokens import CaptionTokenizer

EXPORTED = "exported/"
GRAPHS = f"{EXPORTED}graphs"
_BATCH_TOKENS, _BATCH_PHOTOS = 1024, 8


@dataclass(frozen=True, eq=False)
class GraphEncoder(Encoder):
    """A graph from padded token ids and their mask, or from framed photos, to each of ``settings["features"]``."""

    settings: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    normalise: bool = True

    @classmethod
    def all_in(cls, state: Mapping[str, Any]) -> Iterator["GraphEncoder"]:
        """The encoders in a judge's state."""
        for number, settings in enumerate(state.get(GRAPHS, [])):
            prefix = f"{EXPORTED}{number}/"
            arrays = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            yield cls(settings, arrays, settings["normalise"])

    @property
    def pads(self) -> bool:
        return not self.framing

    @property
    def framing(self) -> Framing | None:
        return _NumpyFraming(**self.settings["framing"]) if "framing" in self.settings else None

    @cached_property
    def _tokenizer(self) -> CaptionTokenizer:
        with needing("onnx", "An exported judge"):
            from tokenizers import Tokenizer
        with _reading():
            return CaptionTokenizer(Tokenizer.from_buffer(self.arrays["tokenizer"].tobytes()), **self.settings["text"])

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return super().tokenise(captions) if self.framing else self._tokenizer(captions)

    def lengths(self, items: Items) -> np.ndarray:
        return np.full(len(items), _BATCH_TOKENS // _BATCH_PHOTOS) if self.framing else items.counts

    def load(self, device: str, precision: str) -> Model:
        if device not in ("auto", "cpu"):
            raise InputError(f"An exported judge runs on the CPU. For '{device}', use the judge that it came from.")
        return _GraphModel(self)


def graph_inputs(settings: Mapping[str, Any], items: Items, pixels: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """A batch as the graph with these settings takes it."""
    if "framing" in settings:
        return {"pixels": np.stack(pixels)}
    return dict(zip(("ids", "real"), items.padded(settings["padding"], items.counts.max()), strict=True))


class _GraphModel(Model):
    """A session of ONNX Runtime, which any number of threads may run at once."""

    def __init__(self, encoder: GraphEncoder) -> None:
        with needing("onnx", "An exported judge"):
            import onnxruntime

        self._settings, self.provenance = encoder.settings, {}
        # In int8 a whole batch's states share one scale, so a row's values would depend on its neighbours.
        self.batch_tokens = 1 if encoder.settings["int8"] else _BATCH_TOKENS
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cpu_count(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # an idle service uses no CPU
        # A graph names files that hold its weights. They are given from memory, where they are used without a copy.
        # Any other is looked for under a path that holds nothing, so that a graph can read no file.
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        with _reading():
            self._weights = {name: array for name, array in encoder.arrays.items() if name.startswith("weights/")}
            buffers = [array.reshape(-1).view(np.uint8) for array in self._weights.values()]
            options.add_external_initializers_from_files_in_memory([*self._weights], buffers, [*map(len, buffers)])
            graph = encoder.arrays["graph"].tobytes()
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=0)

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        outputs = self._session.run(None, graph_inputs(self._settings, items, pixels))
        return lambda: [outputs[feature.output["number"]] for feature in features]


@contextmanager
def _reading() -> Iterator[None]:
    """Turn the two libraries' errors, which share no narrower class, into an InputError."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"The exported judge's encoder cannot be loaded ({error}). Upgrade the onnx extra, or export it again."
        ) from None


class _NumpyFraming(QuickFraming):
    """A framing that gives torch's very pixels without torch. Pillow's rounding would move probabilities by .01."""

    def resized_as_torch(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        columns = _resampled(np.asarray(image).swapaxes(0, 1).copy(), width, self.interpolation)
        return _resampled(columns.swapaxes(0, 1).copy(), height, self.interpolation)


def _resampled(lines: np.ndarray, count: int, interpolation: str) -> np.ndarray:
    """Bytes resized to ``count`` along their first axis, by an antialiasing filter with 16-bit weights."""
    scale = len(lines) / count
    stretch, centres = max(scale, 1), (np.arange(count)[:, None] + 0.5) * scale
    reach = stretch * (2 if interpolation == "bicubic" else 1)
    places = (centres - reach + 0.5).astype(int).clip(0) + np.arange(int(2 * reach) + 2)
    x = np.abs(places + 0.5 - centres) / stretch
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((5 - x) * x - 8) * x / 2 + 2) * (x < 2))
    weights = (cubic if interpolation == "bicubic" else (1 - x).clip(0)) * (places < len(lines))
    weights /= weights.sum(1, keepdims=True)
    bits = min(22, int(np.log2(32767.5 / weights.max())))
    whole = np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)).astype(np.int32)
    total = np.full((count, *lines.shape[1:]), 1 << (bits - 1), np.int32)
    for tap in range(places.shape[1]):
        total += lines.take(places[:, tap], 0, mode="clip") * whole[:, tap, None, None]
    return (total >> bits).clip(0, 255).astype(np.uint8)
