"""The syntax of feature and judge names: ``name:option=value,option=value``, joined by ``+``.

A *join* puts features side by side, and some joins have a name of their own. A *view* is computed on reading from two
stored features. A *reduction* is a suffix: ``@100`` for a PCA of whole rows, ``@tokens20`` for one of each token.
"""

import re
from collections.abc import Mapping

from .errors import InputError

# A view is computed from a stored text feature and a stored image feature.
VIEWS = {
    "static-disjoint": ("sentencepiece", "resnet18"),
    "contextual-disjoint": ("bert", "resnet18"),
    "siglip-fit": ("siglip-text", "siglip-image"),
    "siglip-product": ("siglip-text", "siglip-image"),
}
# Stores and programs rely on these meanings, so a better join needs a new name.
JOINS = {
    "style": [
        "bert-mean:layer=6",
        "roberta:layer=6",
        "smolvlm-text",
        "smolvlm-text:layer=20",
        "smolvlm-text-logprob",
        "ngrams",
    ],
    "style-and-fit": ["style", "siglip-fit", "siglip-product"],
    "siglip": ["siglip-image", "siglip-text", "siglip-fit", "siglip-product"],
}
_TEXT_OPTIONS = ("normalise",)


def parse_options(text: str) -> tuple[str, dict[str, str]]:
    """Split ``"bert-mean:layer=6"`` into ``("bert-mean", {"layer": "6"})``."""
    name, colon, rest = text.strip().partition(":")
    options: dict[str, str] = {}
    for option in re.split(r"[,:]\s*(?=[\w-]+=)", rest) if colon else []:
        key, _, value = (part.strip() for part in option.partition("="))
        if not key or not value:
            raise InputError(f"'{text}': write options as {name}:option=value,option=value.")
        if key in options:
            raise InputError(f"'{text}' gives the option '{key}' twice.")
        options[key] = value
    return name, options


def with_options(name: str, options: Mapping[str, str]) -> str:
    """The one spelling of a name, whatever the order of its options."""
    listed = ",".join(f"{key}={value}" for key, value in sorted(options.items()))
    return f"{name}:{listed}" if listed else name


def split_reduction(text: str) -> tuple[str, str]:
    """Split ``"bert@tokens20@100"`` into ``("bert", "@tokens20@100")``."""
    suffix = re.search(r"(@(tokens)?\d+)+$", text)
    return (text[: suffix.start()], suffix[0]) if suffix else (text, "")


def canonical(text: str) -> str:
    """The spelling under which a feature is stored."""
    parts = (split_reduction(part.strip()) for part in text.split("+"))
    return "+".join(with_options(*parse_options(name)) + suffix for name, suffix in parts)


def stored_name(text: str) -> str:
    """The name of a single feature in a store: its ``name`` option, if it has one."""
    base, suffix = split_reduction(text)
    name, options = parse_options(base)
    return (options.get("name") or with_options(name, options)) + suffix


def joined(text: str) -> list[str]:
    """The single features and views that lie side by side in ``text``. A named join gives each part its options."""
    parts = []
    for part in canonical(text).split("+"):
        name, options = parse_options(part)
        if name not in JOINS or split_reduction(part)[1]:
            parts.append(part)
            continue
        allowed = ("model", "revision", *_TEXT_OPTIONS) if name == "siglip" else _TEXT_OPTIONS
        if unknown := [key for key in options if key not in allowed]:
            raise InputError(f"'{part}' is a join, and has no option '{unknown[0]}'. It has: {', '.join(allowed)}.")
        for kind, own in map(parse_options, JOINS[name]):
            inherited = _for_image(options) if kind == "siglip-image" else options
            parts += joined(with_options(kind, own | inherited))
    return parts


def view_parts(text: str) -> tuple[str, str] | None:
    """The text feature and the image feature behind a view, or None if ``text`` names no view.

    Options that start ``image-`` go to the second. Where both come from one model, both get its options.
    """
    name, options = parse_options(text)
    if name not in VIEWS or split_reduction(text)[1]:
        return None
    if "name" in options:
        raise InputError(f"'{text}' is a view, which is not stored. Name its parts: {', '.join(VIEWS[name])}.")
    for_text = {key: value for key, value in options.items() if not key.startswith("image-")}
    for_image = {key.removeprefix("image-"): value for key, value in options.items() if key not in for_text}
    if name.startswith("siglip"):
        for_text, for_image = options, _for_image(options)
    return with_options(VIEWS[name][0], for_text), with_options(VIEWS[name][1], for_image)


def _for_image(options: Mapping[str, str]) -> dict[str, str]:
    """The options without those that only a text feature has."""
    return {key: value for key, value in options.items() if key not in _TEXT_OPTIONS}
