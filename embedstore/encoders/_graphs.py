"""Encoders that an exported judge holds as ONNX graphs. They need ONNX Runtime and tokenizers, and no torch.

``models._export`` makes them. In a judge's state, ``exported/graphs`` lists each one's settings, and the arrays under
``exported/N/`` are its graph, its weights and its tokenizer.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._arrays.threads import cpu_count
from .._errors import InputError
from .._io.extras import needing
from ._files import library_errors
from ._framing import QuickFraming
from ._interface import Encoder, Feature, Items, Model, PlainModel
from ._tokens import CaptionTokenizer

EXPORTED = "exported/"
GRAPHS = f"{EXPORTED}graphs"
_BATCH_TOKENS, _BATCH_PHOTOS = 1024, 8
_reading = partial(library_errors, "The exported judge's encoder cannot be loaded", "Upgrade, or export it again.")


class GraphEncoder(Encoder):
    """A graph from padded token ids and their mask, or from framed photos, to each of ``settings["features"]``."""

    def __init__(self, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.settings, self.arrays, self.normalise = settings, arrays, settings["normalise"]
        self.framing = QuickFraming(**settings["framing"]) if "framing" in settings else None

    @cached_property
    def _tokenizer(self) -> CaptionTokenizer:
        with needing("onnx", "An exported judge"), _reading():
            from tokenizers import Tokenizer

            return CaptionTokenizer(Tokenizer.from_buffer(self.arrays["tokenizer"].tobytes()), **self.settings["text"])

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return super().tokenise(captions) if self.framing else self._tokenizer(captions)

    def lengths(self, items: Items) -> np.ndarray:
        return np.full(len(items), _BATCH_TOKENS // _BATCH_PHOTOS) if self.framing else items.counts

    def load(self, device: str, precision: str) -> Model:
        """A session of ONNX Runtime, which any number of threads may run at once."""
        if device not in ("auto", "cpu"):
            raise InputError(f"An exported judge runs on the CPU. For '{device}', use the judge that it came from.")
        with needing("onnx", "An exported judge"):
            import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cpu_count(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # an idle service uses no CPU
        # A graph names files that hold its weights. They are given from memory, where they are used without a copy.
        # Any other is looked for under a path that holds nothing, so that a graph can read no file.
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        weights = {n: array.reshape(-1).view(np.uint8) for n, array in self.arrays.items() if n.startswith("weights/")}
        buffers = list(weights.values())
        with _reading():
            options.add_external_initializers_from_files_in_memory(list(weights), buffers, list(map(len, buffers)))
            graph = self.arrays["graph"].tobytes()
            session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=0)

        def compute(items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[np.ndarray]:
            outputs = session.run(None, self.inputs(items, pixels))
            return [outputs[feature.output["number"]] for feature in features]

        # In int8 a whole batch's states share one scale, so a row's values would depend on its neighbours.
        return PlainModel(compute, 1 if self.settings["int8"] else _BATCH_TOKENS)

    def inputs(self, items: Items, pixels: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """A batch as the graph takes it."""
        if self.framing:
            return {"pixels": np.stack(pixels)}
        return dict(zip(("ids", "real"), items.padded(self.settings["padding"], items.counts.max()), strict=True))


def graphs_in(state: Mapping[str, Any]) -> list[GraphEncoder]:
    """The encoders in a judge's state."""
    graphs = []
    for number, settings in enumerate(state.get(GRAPHS, [])):
        prefix = f"{EXPORTED}{number}/"
        arrays = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        graphs.append(GraphEncoder(settings, arrays))
    return graphs
