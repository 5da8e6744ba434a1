"""Turning a torch model into a ``GraphEncoder``, which is checked against it."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript  # noqa: F401 (torch's exporter needs it, and would say so only after the model has loaded)
import torch
from onnxruntime.quantization import quantize_dynamic

from ..._errors import EmbedstoreError
from .._files import library_errors
from .._graphs import GraphEncoder
from .._interface import Encoder, Feature, Items
from ._captions import CaptionEncoder
from ._device import TorchEncoder
from ._image import sample_photos
from ._transformers import quiet_transformers

_TOLERANCE = 1e-3
_CURE = "Nothing was written. Serve this judge with torch, or train it on another model."
_CAPTIONS = [
    "a man riding a wave on top of a surfboard",
    "A DOG's day-out, at 10:45 (or so)!",
    "dog",
    "  Zwei M\u00e4nner \u72d7 \u0441\u043e\u0431\u0430\u043a\u0430 \U0001f436\n",
    "",
]
# Smaller weights stay in the graph, where ONNX Runtime reads the shapes and axes among them as it plans.
_SMALL_WEIGHTS = 1024


def exported(encoder: TorchEncoder, features: Mapping[str, Feature], int8: bool) -> GraphEncoder:
    """The encoder as a graph that gives these features. It is checked before any rounding to int8."""
    model: Any = encoder.load("cpu", "float32")
    outputs = list(features.values())
    settings, arrays = {"features": list(features), "normalise": encoder.normalise, "int8": False}, {}
    if encoder.framing:
        settings["framing"] = asdict(encoder.framing)
    if isinstance(encoder, CaptionEncoder):
        tokenizer = encoder.tokenizer()
        settings |= {"text": {"blank": tokenizer.blank, "prefix": tokenizer.prefix}, "padding": model.padding}
        arrays["tokenizer"] = np.frombuffer(tokenizer.backend.to_str().encode(), np.uint8)

    with tempfile.TemporaryDirectory() as folder, _exporting(encoder.files.name):
        file, rounded = Path(folder, "graph.onnx"), Path(folder, "int8.onnx")
        _trace(_Outputs(model, outputs), GraphEncoder(settings, arrays).inputs(*next(_batches(encoder, 0))), file)
        graph = GraphEncoder(settings, arrays | _graph_arrays(file))
        _check(encoder, model, outputs, graph)
        if not int8:
            return graph
        # ONNX Runtime's convolutions are slower in int8.
        quantize_dynamic(file, rounded, ["MatMul", "Gather"], True, True, use_external_data_format=True)
        return GraphEncoder(settings | {"int8": True}, arrays | _graph_arrays(rounded))


class _Outputs(torch.nn.Module):
    """A model's features as a function of a graph's inputs."""

    def __init__(self, model: Any, features: Sequence[Feature]) -> None:
        super().__init__()
        self.model, self.features = model, features
        self.networks = torch.nn.ModuleList(part for part in vars(model).values() if isinstance(part, torch.nn.Module))

    def forward(self, first: torch.Tensor, real: torch.Tensor | None = None) -> list[torch.Tensor]:
        inputs = [self.model.standardised(first.permute(0, 3, 1, 2))] if real is None else [first, real]
        return [values.clone() for values in self.model.outputs(self.features, *inputs)]


def _trace(outputs: _Outputs, inputs: dict[str, np.ndarray], file: Path) -> None:
    """Write the graph, for any number of rows and of tokens."""
    free = dict.fromkeys([0] if "pixels" in inputs else [0, 1], torch.export.Dim.AUTO)
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad():
        program: Any = torch.onnx.export(
            outputs.eval(), tensors, input_names=list(inputs), dynamic_shapes=[free] * len(inputs), verbose=False
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # which hold stack traces, with this machine's paths
    program.save(file, external_data=True)


def _graph_arrays(file: Path) -> dict[str, np.ndarray]:
    """A graph's large weights, and the graph without them, which refers to each by its name here."""
    graph, arrays = onnx.load(file), {}
    large = [tensor for tensor in graph.graph.initializer if len(tensor.raw_data) > _SMALL_WEIGHTS]
    for number, tensor in enumerate(large):
        arrays[f"weights/{number}"] = onnx.numpy_helper.to_array(tensor)
        onnx.external_data_helper.set_external_data(tensor, f"weights/{number}")
        tensor.ClearField("raw_data")
    return arrays | {"graph": np.frombuffer(graph.SerializeToString(), np.uint8)}


def _batches(encoder: Encoder, longest: int) -> Iterator[tuple[Items, list[np.ndarray]]]:
    """Varied inputs: several together, then each alone, and then a caption of more than ``longest`` tokens."""
    if framing := encoder.framing:
        pixels = [framing.framed(photo) for photo in sample_photos()]
        yield from ((encoder.tokenise([""] * len(some))[0], some) for some in (pixels, pixels[:1]))
    else:
        groups = [_CAPTIONS, *([caption] for caption in _CAPTIONS), ["the red bus and " * (longest // 4 + 1)]]
        yield from ((encoder.tokenise(captions)[0], []) for captions in groups)


def _check(encoder: Encoder, model: Any, features: list[Feature], graph: GraphEncoder) -> None:
    """Refuse a graph whose values, from raw captions or photos, are not the torch model's."""
    session, longest = graph.load("cpu", "float32"), getattr(encoder, "length", 0)
    numbered = [replace(feature, output={"number": number}) for number, feature in enumerate(features)]
    for own, other in zip(_batches(encoder, longest), _batches(graph, longest), strict=True):
        results = zip(model.run(*own, features)(), session.run(*other, numbered)(), strict=True)
        for name, (expected, found) in zip(graph.settings["features"], results, strict=True):
            # Some states run into the hundreds, so the limit grows with the size of a typical value.
            error = np.abs(found - expected).max() / max(1, np.abs(expected).mean())
            if not error <= _TOLERANCE:
                raise EmbedstoreError(f"'{name}' in ONNX differs from torch by {error:.2g}, over {_TOLERANCE}. {_CURE}")


@contextmanager
def _exporting(name: str) -> Iterator[None]:
    """Silence the exporter's advice to developers, and turn its many kinds of error into one."""
    failure = f"The model {name} cannot be made an ONNX graph"
    logging.disable(max(logging.ERROR, before := logging.root.manager.disable))
    try:
        with warnings.catch_warnings(action="ignore"), quiet_transformers(), library_errors(failure, _CURE):
            yield
    finally:
        logging.disable(before)
