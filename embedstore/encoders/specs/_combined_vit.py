"""``combined-vit``: a photo's patches and its caption's subwords, through a ViT as one sequence.

A row is the class token, the patches, a separator, the text positions and a last separator.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from ...store._pooling import TEXT_POSITIONS
from ...text._surrogates import without_surrogates
from .._interface import Feature, Items
from ._image import VIT
from ._options import Options
from ._pretrained import ModelFiles, TorchEncoder, from_models
from ._text import subword_files, subword_ids


def combined_vit(options: Options, normalise: bool) -> Feature:
    files = options.model(VIT)
    config = files.config()
    if config.get("model_type") != "vit":
        raise InputError(f"{files.name} is not a transformers ViT. Name one such as {VIT}.")
    patch, width = config["patch_size"], config["hidden_size"]
    size = options.number("size", 1024, patch, 4096)
    if size % patch:
        raise InputError(f"'{options.feature}': size must be a multiple of the patch's {patch} pixels.")
    patches = options.choice("patches", ("seeded", "pretrained"))
    if patches == "seeded" and width != 3 * patch**2:
        raise InputError(f"{files.name} is {width} wide, and a seeded patch {3 * patch**2}. Use patches=pretrained.")
    seed = options.number("seed", 0, 0, 2**32 - 1)
    pieces = subword_files(options, "subwords", "subwords-revision")
    settings = (size, patch, patches, seed, options.revised("decoding", "full", "original"))
    encoder = CombinedEncoder(files, "combined_vit:CombinedModel", pieces, *settings, normalise)
    layout = Layout((width,), "float16", encoder.fixed_tokens + TEXT_POSITIONS, trailing=1)
    identity = {**files.identity, "subwords": pieces.identity, "size": size, "patches": patches, "seed": seed}
    return Feature(encoder, layout, identity)


class _Squashed(Framing):
    """A framing that uses torch where it gives exactly Pillow's pixels, which it does in half the time."""

    def resized(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        # Enlarging to a power of two has weights that are short binary fractions, which neither library rounds.
        if self.size.bit_count() == 1 and max(image.size) <= self.size:
            return from_models("resizing:resized")(image, width, height, self.interpolation)
        return super().resized(image, width, height)


@dataclass(frozen=True)
class CombinedEncoder(TorchEncoder):
    """A photo of ``size`` pixels a side, cut into patches of ``patch``, and its caption's subwords."""

    subwords: ModelFiles
    size: int
    patch: int
    patches: str
    seed: int
    decoding: str
    normalise: bool = True

    @property
    def fixed_tokens(self) -> int:
        """The positions that every row has: the class token, the patches and the two separators."""
        return (self.size // self.patch) ** 2 + 3

    @property
    def framing(self) -> Framing:
        return _Squashed(self.size, self.size, squash=True, interpolation="bilinear", decoding=self.decoding)

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return subword_ids(list(map(without_surrogates, captions)), self.subwords).cut_to(TEXT_POSITIONS)

    def lengths(self, items: Items) -> np.ndarray:
        return items.counts + self.fixed_tokens
