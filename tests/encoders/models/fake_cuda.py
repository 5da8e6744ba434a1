"""Runs features on a fake `cuda:0`, whose tensors have a shape, a type and a device, but no values.

    python -m tests.encoders.models.fake_cuda FEATURE...

It prints each feature's outcome as JSON, with how often the host waited for the card, and how many attention calls
had a mask that rules out flash attention.
A name that starts with "plant " has its ids or pixels left on the CPU, and one with "stock " uses transformers' masks.
Only what needs a driver is stubbed: finding the card, pinned memory, streams and events. This must be a process of
its own, because models no longer load for real after it.
"""

import json
import sys
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from transformers.utils import import_utils

from embedstore.encoders._registry import requests
from embedstore.photos._photos import Photo

CAPTIONS = ["two people walk along a windy beach", "a red bus", "a dog"]
FAKE = FakeTensorMode(allow_non_fake_inputs=True)
# torch would keep the value of a tensor of one element, and then send it to the card for real.
FAKE.may_turn_const = lambda tensor: False
COUNTS = Counter()
# These need a tensor's values on the host.
READS = {"__bool__", "__int__", "__float__", "__index__", "__contains__", "item", "tolist", "equal"}


class FakeCard(TorchFunctionMode):
    """Makes a fake tensor of whatever is sent to CUDA, so that weights can still be read for real on the CPU."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = {key: value for key, value in (keywords or {}).items() if key != "pin_memory"}
        if function is torch.Tensor.pin_memory:
            return arguments[0]
        if function is torch.Tensor.numpy and isinstance(tensor := arguments[0], FakeTensor):
            assert tensor.device.type == "cpu", "NumPy was given a tensor that is on the card."
            return np.zeros(tensor.shape, str(tensor.dtype).removeprefix("torch."))
        name, on_card = getattr(function, "__name__", ""), arguments and isinstance(arguments[0], FakeTensor)
        if name in READS and on_card and arguments[0].is_cuda:
            COUNTS["waits"] += 1
            return False
        if name == "scaled_dot_product_attention" and type(keywords.get("attn_mask")) is FakeTensor:
            COUNTS["masks"] += 1
        to_card = any(isinstance(a, torch.device) and a.type == "cuda" for a in (*arguments, *keywords.values()))
        # A copy from memory that is not pinned waits for all that the card has been given, unless it is empty.
        is_upload = (name == "tensor" and np.size(arguments[0]) > 0) or (name == "to" and not arguments[0].is_cuda)
        COUNTS["waits"] += (to_card and is_upload and not keywords.get("non_blocking")) or name == "cpu"
        with FAKE if to_card or name == "scaled_dot_product_attention" else nullcontext():
            return function(*arguments, **keywords)


def stub_the_driver():
    """Replace the `torch.cuda` that our device code sees. The rest of torch still knows that there is no card."""
    from embedstore.encoders.models import _device as device

    cuda = mock.MagicMock(spec=torch.cuda)
    cuda.is_available.return_value, cuda.device_count.return_value = True, 1
    cuda.get_device_name.return_value, cuda.get_device_capability.return_value = "fake", (9, 0)
    cuda.get_arch_list.return_value = ["sm_90"]
    for context in (cuda.device, cuda.stream):
        context.side_effect = lambda _: nullcontext()
    cuda.Stream, torch.Tensor.record_stream = mock.MagicMock(), lambda tensor, stream: None
    # transformers would skip its looks at a fake tensor's values, which are what is to be counted.
    import_utils.is_fake_tensor = lambda _: False
    device.torch = type(torch)("torch")
    vars(device.torch).update(vars(torch), cuda=cuda)


def outcome(name, planted, stock):
    """Run two batches of the feature: one that needs no padding, and one that does."""
    (request,) = requests([name])
    feature = request.build(True)
    encoder, layout = feature.encoder, feature.layout
    if request.token_dims:
        width = requests([name.partition("@")[0]])[0].build(True).layout.entry_shape[0]
        feature = replace(feature, projection=(np.zeros(width, "f"), np.zeros((request.token_dims, width), "f")))
    items, pixels = encoder.tokenise(CAPTIONS)[0], []
    if encoder.framing:
        items = replace(items, photos=[Photo("", key) for key in (b"1", b"1", b"2")])
        pixels = [np.zeros((encoder.framing.size, encoder.framing.size, 3), np.uint8)] * len(items)
    with FakeCard():
        model = encoder.load("auto", "auto")
        if stock:
            model.network.set_attn_implementation("sdpa")
        if planted:
            model.upload = torch.from_numpy
            model.upload_pixels = lambda photos: torch.from_numpy(np.stack(photos)).permute(0, 3, 1, 2)
        COUNTS.clear()
        for rows in (np.arange(1), np.arange(3)):
            batch = items.take(rows)
            with FAKE:
                (values,) = model.run(batch, pixels[: len(rows)], [feature])()
            entries = encoder.lengths(batch).sum() if layout.positions else len(rows)
            assert (values.shape, values.dtype) == ((entries, *layout.entry_shape), layout.dtype)
    return {**model.provenance, "waits": COUNTS["waits"], "masks": COUNTS["masks"]}


def main(names):
    stub_the_driver()
    outcomes = {}
    for name in names:
        try:
            outcomes[name] = outcome(name.split(" ", 1)[-1], name.startswith("plant "), name.startswith("stock "))
        except Exception:
            outcomes[name] = {"error": traceback.format_exc()}
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1:])
