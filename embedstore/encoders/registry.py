"""The features that can be embedded, by name.

``register_encoder``: features from a user's own code.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple

from ..errors import InputError
from ..names import JOINS, VIEWS, joined, parse_options, split_reduction, stored_name, view_parts, with_options
from ..table.captions import NORMALISATION
from .functions import Registered
from .interface import Feature
from .specs.options import Options


class Entry(NamedTuple):
    """``builder`` goes from ``(Options, normalise)`` to a Feature. As ``module:function``, it is imported when used."""

    builder: str | Callable[[Options, bool], Feature]
    columns: tuple[str, ...]


FEATURES = {
    "sentencepiece": Entry(".subwords:sentencepiece", ("caption",)),
    "bert": Entry(".text:bert", ("caption",)),
    "bert-mean": Entry(".text:bert_mean", ("caption",)),
    "roberta": Entry(".text:roberta", ("caption",)),
    "gpt2": Entry(".language:gpt2", ("caption",)),
    "gpt2-logprob": Entry(".language:gpt2_logprob", ("caption",)),
    "smolvlm-text": Entry(".smolvlm:smolvlm_text", ("caption",)),
    "smolvlm-text-logprob": Entry(".smolvlm:smolvlm_text_logprob", ("caption",)),
    "ngrams": Entry(".counts:ngrams", ("caption",)),
    "surface": Entry(".counts:surface", ("caption",)),
    "resnet18": Entry(".image:resnet18", ("image",)),
    "vgg": Entry(".image:vgg", ("image",)),
    "vit": Entry(".image:vit", ("image",)),
    "siglip-image": Entry(".siglip:siglip_image", ("image",)),
    "siglip-text": Entry(".siglip:siglip_text", ("caption",)),
    "smolvlm": Entry(".smolvlm:smolvlm", ("image", "caption")),
    "smolvlm-logprob": Entry(".smolvlm:smolvlm_logprob", ("image", "caption")),
    "combined-vit": Entry(".combined_vit:combined_vit", ("image", "caption")),
}
# Programs read `bert-mean` and `resnet18` from stores that were made with no -f.
RECOMMENDED_TEXT = ["style", "bert-mean"]
RECOMMENDED_IMAGE = ["style-and-fit", "resnet18"]


@dataclass(frozen=True)
class Request:
    """A feature as it was asked for. Making one loads and downloads nothing."""

    name: str
    kind: str
    options: dict[str, str]
    token_dims: int | None
    # Values for the options that it leaves out, in place of their defaults.
    remembered: dict[str, str] = field(default_factory=dict)

    @property
    def columns(self) -> tuple[str, ...]:
        return FEATURES[self.kind].columns

    def spelled(self, **changes: str) -> str:
        """How to ask for it with other options."""
        return with_options(self.kind, self.options | changes) + split_reduction(self.name)[1]

    def build(self, normalise: bool) -> Feature:
        """Reads the model's configuration, but not its weights."""
        options = Options(self.name, self.options, self.remembered)
        options.text("name", "")
        if reads_captions := "caption" in self.columns:
            normalise = options.flag("normalise", normalise)
        try:
            feature = _builder(self.kind)(options, normalise)
        except ImportError as error:
            raise InputError(
                f"'{self.name}' needs {error.name or error}, which is not installed. Embedding needs torch and "
                'the model libraries: run pip install ".[embed]" in the embedstore folder.'
            ) from None
        options.refuse_unknown()
        identity = {"feature": self.kind, **feature.identity}
        if reads_captions:
            identity["normalisation"] = NORMALISATION if normalise else "none"
        layout = feature.layout
        if self.token_dims is not None:
            if layout.positions is None or not layout.entry_shape:
                raise InputError(f"'{self.name}': {self.kind} has no token vectors to project. Drop '@tokens'.")
            if not 1 <= self.token_dims <= layout.entry_shape[0]:
                raise InputError(f"'{self.name}': tokens can be projected to 1 to {layout.entry_shape[0]} columns.")
            layout = replace(layout, entry_shape=(self.token_dims,))
            identity["token dimensions"] = self.token_dims
        return replace(feature, layout=layout, identity=identity)


def requests(features: Sequence[str]) -> list[Request]:
    """The features to store for these names, with joins and views taken apart."""
    parts = [part for feature in features for part in joined(feature)]
    found: dict[str, Request] = {}
    for request in (_request(leaf) for part in parts for leaf in view_parts(part) or [part]):
        if found.setdefault(request.name, request) != request:
            raise InputError(f"Two features would be stored as '{request.name}'. Give one another name.")
    return list(found.values())


def recall(name: str, identity: dict[str, Any]) -> Request:
    """The request that made a stored feature, pinned to its model's revision."""
    remembered = {key: str(value) for key, value in identity.items()}
    remembered["normalise"] = str(identity.get("normalisation") != "none")
    if subwords := identity.get("subwords"):
        remembered |= {"subwords": subwords["model"], "subwords-revision": subwords["revision"]}
    kind, options = parse_options(name)
    options = {key: value for key, value in options.items() if kind == identity["feature"] and key != "revision"}
    if identity.get("model") == "local" and "model" not in options:
        raise InputError(
            f"'{name}' was made by a model in a local folder, whose path its name does not hold. "
            "Embed the new rows with that folder, and give the store."
        )
    return Request(name, identity["feature"], options, None, remembered)


def _builder(kind: str) -> Callable[[Options, bool], Feature]:
    if callable(builder := FEATURES[kind].builder):
        return builder
    module, function = builder.split(":")
    return getattr(import_module(module, __package__), function)


def _request(text: str) -> Request:
    base, suffix = split_reduction(text)
    kind, options = parse_options(base)
    if kind not in FEATURES:
        raise InputError(
            f"There is no feature '{text}' to embed. Choose from: {', '.join([*FEATURES, *VIEWS, *JOINS])}."
        )
    dims = suffix.removeprefix("@tokens")
    if suffix and not dims.isdecimal():
        raise InputError(f"'{text}' is a reduction. Embed '{base}', then run `embedstore reduce`.")
    return Request(stored_name(text), kind, options, int(dims) if suffix else None)


def register_encoder(
    name: str,
    function: Callable[..., Any],
    *,
    captions: bool = True,
    image_size: int | None = None,
    version: str = "1",
) -> None:
    """Make ``name`` a feature for ``embed``, ``encode`` and saved judges, in this process.

    ``function`` gets a list of normalised captions, or with ``image_size`` that and a list of square RGB Pillow
    images (with ``captions=False``, only the images). It returns numbers of shape ``(len(list), ...)``, which
    are stored as float32. A row's values must not depend on the other rows. ``version`` is the feature's
    identity: change it whenever the values change.

    >>> register_encoder("lengths", lambda captions: [[len(text), text.count(" ")] for text in captions])
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot name an encoder. Use letters, digits, '-', '_' and '.'.")
    if name in VIEWS or name in JOINS or (name in FEATURES and isinstance(FEATURES[name].builder, str)):
        raise InputError(f"'{name}' is a built-in feature. Give your encoder another name.")
    if not callable(function):
        raise InputError(f"An encoder is a function from a list of rows to an array, not {type(function).__name__}.")
    if not (captions if image_size is None else isinstance(image_size, int) and image_size > 0):
        raise InputError(f"'{name}' needs captions, photos or both. For photos, give image_size in pixels.")
    columns = ("image",) * bool(image_size) + ("caption",) * bool(captions)
    FEATURES[name] = Entry(Registered(name, function, bool(captions), image_size, str(version)), columns)
