"""The features that can be embedded, and the way from a name to one of them.

``requests`` takes names apart without reading any file. ``Request.build`` then calls the feature's spec.
"""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from .. import _names as names
from .._errors import InputError
from .._io.extras import needing
from ..text._captions import NORMALISATION
from . import _functions as functions
from ._interface import Feature
from ._options import Options

_IMPORTING = threading.Lock()  # two threads cannot import transformers at once
# The columns of a `-logprob` feature, in their stored order.
LIKELIHOOD = (
    "mean log-probability",
    "spread of log-probability",
    "least log-probability",
    "greatest log-probability",
    "first log-probability",
    "last log-probability",
    "total log-probability",
    "mean entropy",
    "spread of entropy",
    "mean log rank",
    "share ranked first",
    "share in the top 10",
    "share past the top 100",
    "standard score",
    "mean gap to the likeliest",
    "log-probability of ending",
    "entropy at the end",
    "log of tokens",
)


class Entry(NamedTuple):
    """A line of the registry."""

    # Makes the feature from its options, and from whether captions are normalised.
    spec: Callable[[Options, bool], Feature]
    # The table's columns that the feature reads.
    columns: tuple[str, ...]
    # The names of the feature's own columns, where they have a plain meaning.
    column_names: tuple[str, ...] = ()
    # Whether it reads captions as they are given, unless its own `normalise` option says otherwise.
    raw_text: bool = False


def _from_models(module: str, function: str, options: Options, normalise: bool, **settings: Any) -> Feature:
    """Call a spec of the ``models`` package, which is imported only on use, as it needs torch."""
    with _IMPORTING:
        spec = getattr(import_module(f".models._{module}", __package__), function)
    return spec(options, normalise, **settings)


_states = partial(_from_models, "text", "token_states")
_smolvlm = partial(_from_models, "language", "smolvlm")
_image = partial(_from_models, "image", "pooled_output")
_CAPTION, _IMAGE, _BOTH = ("caption",), ("image",), ("image", "caption")
FEATURES = {
    "sentencepiece": Entry(functions.sentencepiece, _CAPTION),
    "bert": Entry(partial(_states, usual_pooling="none"), _CAPTION),
    "bert-mean": Entry(_states, _CAPTION),
    "roberta": Entry(partial(_states, model="FacebookAI/roberta-base", usual_pooling="mean"), _CAPTION),
    "sentence": Entry(partial(_from_models, "text", "sentence"), _CAPTION, raw_text=True),
    "gpt2": Entry(partial(_from_models, "language", "gpt2"), _CAPTION),
    "gpt2-logprob": Entry(partial(_from_models, "language", "gpt2", likelihood=True), _CAPTION, LIKELIHOOD),
    "smolvlm-text": Entry(_smolvlm, _CAPTION),
    "smolvlm-text-logprob": Entry(partial(_smolvlm, likelihood=True), _CAPTION, LIKELIHOOD),
    "ngrams": Entry(functions.ngrams, _CAPTION),
    "words": Entry(functions.words, _CAPTION),
    "surface": Entry(functions.surface, _CAPTION, functions.SURFACE),
    "resnet18": Entry(partial(_image, model="timm/resnet18.a1_in1k"), _IMAGE),
    "vgg": Entry(partial(_image, model="timm/vgg16.tv_in1k"), _IMAGE),
    "vit": Entry(_image, _IMAGE),
    "siglip-image": Entry(partial(_from_models, "siglip", "siglip_image"), _IMAGE),
    "siglip-text": Entry(partial(_from_models, "siglip", "siglip_text"), _CAPTION),
    "smolvlm": Entry(partial(_smolvlm, photo=True), _BOTH),
    "smolvlm-logprob": Entry(partial(_smolvlm, photo=True, likelihood=True), _BOTH, LIKELIHOOD),
    "combined-vit": Entry(partial(_from_models, "combined_vit", "combined_vit"), _BOTH),
}
_COMPOSED = [*names.VIEWS, *names.JOINS]
_BUILT_IN = {*FEATURES, *_COMPOSED}
RECOMMENDED_TEXT, RECOMMENDED_IMAGE = ["style"], ["style-and-fit"]


@dataclass(frozen=True)
class Request:
    """A feature as it was asked for: its stored ``name``, its ``kind`` in the registry, and its ``options``."""

    name: str
    kind: str
    options: dict[str, str]
    # The N of NAME@tokensN.
    token_dims: int | None
    # Values for the options that the name leaves out, in place of the spec's defaults.
    defaults: dict[str, str] = field(default_factory=dict)
    # The identity of the stored or trained-on values that this request is to continue, if any.
    continues: dict[str, Any] | None = None
    # The feature itself, where it is known already.
    built: Feature | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return FEATURES[self.kind].columns

    def spelled(self, **changes: str) -> str:
        """The name that asks for this feature with some options changed."""
        return names.with_options(self.kind, self.options | changes) + names.split_reduction(self.name)[1]

    def build(self, normalise: bool) -> Feature:
        """The feature, with its layout and identity. This reads the model's configuration, but not its weights."""
        if self.built:
            return self.built
        options = Options(self.name, self.options, self.defaults, self.continues)
        options.text("name", "")  # every feature has this option
        if reads_captions := "caption" in self.columns:
            normalise = options.flag("normalise", normalise and not FEATURES[self.kind].raw_text)
        with needing("embed", f"'{self.name}'"):
            feature = FEATURES[self.kind].spec(options, normalise)
        options.refuse_unknown()
        identity = {"feature": self.kind, **feature.identity}
        if reads_captions:
            identity["normalisation"] = NORMALISATION if normalise else "none"
        if (framing := feature.encoder.framing) and framing.decoding != "original":
            identity["decoding"] = framing.decoding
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
    parts = [part for feature in features for part in names.joined(feature)]
    found: dict[str, Request] = {}
    for request in (_request(leaf) for part in parts for leaf in names.view_parts(part) or [part]):
        if found.setdefault(request.name, request) != request:
            raise InputError(f"Two features would be stored as '{request.name}'. Give one another name.")
    return list(found.values())


def build_features(
    wanted: Sequence[Request], normalise: bool, stored: Mapping[str, dict[str, Any]]
) -> dict[str, Feature]:
    """Each request's feature by its name, with as few distinct encoders as can give them all.

    ``stored`` has the identities of the features that a store holds already, which go on as they were made.
    """
    features = {r.name: replace(r, continues=stored.get(r.name, r.continues)).build(normalise) for r in wanted}
    for encoder in [feature.encoder for feature in features.values()]:
        features = {
            name: replace(feature, encoder=encoder) if encoder.covers(feature.encoder) else feature
            for name, feature in features.items()
        }
    return features


def _request(name: str) -> Request:
    if pooling := names.pooling_of(name):
        request = _request(pooling.source)
        if pooling.is_named_span and request.kind != "combined-vit":
            raise pooling.lacks_span()
        return request
    base, suffix = names.split_reduction(name)
    kind, options = names.parse_options(base)
    if kind not in FEATURES:
        raise InputError(f"There is no feature '{name}' to embed. Choose from: {', '.join([*FEATURES, *_COMPOSED])}.")
    dims = suffix.removeprefix("@tokens")
    if suffix and not dims.isdecimal():
        raise InputError(f"'{name}' is a reduction. Embed '{base}', then run `embedstore reduce`.")
    return Request(names.stored_name(name), kind, options, int(dims) if suffix else None)


def stored_request(name: str, identity: dict[str, Any]) -> Request:
    """The request that made a stored feature, pinned to its model's revision."""
    defaults = {key: str(value) for key, value in identity.items()}
    defaults["normalise"] = str(identity.get("normalisation") != "none")
    if subwords := identity.get("subwords"):
        defaults |= {"subwords": subwords["model"], "subwords-revision": subwords["revision"]}
    kind, options = names.parse_options(name)
    options = {key: value for key, value in options.items() if kind == identity["feature"] and key != "revision"}
    if identity.get("model") == "local" and "model" not in options:
        raise InputError(
            f"'{name}' was made by a model in a local folder, whose path its name does not hold. "
            "Embed the new rows with that folder, and give the store."
        )
    return Request(name, identity["feature"], options, None, defaults, identity)


def register_encoder(
    name: str,
    function: Callable[..., Any],
    *,
    captions: bool = True,
    image_size: int | None = None,
    version: str = "1",
) -> None:
    """Make a function of your own a feature for ``embed``, ``encode`` and saved judges, in this process.

    Parameters
    ----------
    name : str
        The feature's name, of letters, digits, ``-``, ``_`` and ``.``. It cannot be a built-in one.
    function : callable
        It gets a list of ``n`` normalised captions, a list of ``n`` square RGB Pillow images, or both in that order.
        It returns numbers of shape ``(n, ...)``, which are stored as float32. A row's values must not depend on the
        other rows.
    captions : bool, default True
        Whether ``function`` gets captions.
    image_size : int, optional
        The side of the images in pixels. Without it, ``function`` gets no images.
    version : str, default "1"
        The feature's identity. Change it whenever the values change, so that old and new ones never mix.

    Examples
    --------
    >>> import pandas as pd, embedstore
    >>> embedstore.register_encoder("lengths", lambda captions: [[len(text), text.count(" ")] for text in captions])
    >>> embedstore.encode(pd.DataFrame({"caption": ["a red bus"]}), "lengths")["lengths"].tolist()
    [[9.0, 2.0]]
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot name an encoder. Use letters, digits, '-', '_' and '.'.")
    if name in _BUILT_IN:
        raise InputError(f"'{name}' is a built-in feature. Give your encoder another name.")
    if not callable(function):
        raise InputError(f"An encoder is a function from a list of rows to an array, not {type(function).__name__}.")
    if not (captions if image_size is None else isinstance(image_size, int) and image_size > 0):
        raise InputError(f"'{name}' needs captions, photos or both. For photos, pass `image_size` in pixels.")
    columns = (_IMAGE if image_size else ()) + (_CAPTION if captions else ())
    checked = functions.UserFunction(name, function, bool(captions), image_size, str(version))
    FEATURES[name] = Entry(checked.spec, columns)
