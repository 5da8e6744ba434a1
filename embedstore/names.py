"""The syntax of feature and judge names: ``name:option=value,option=value``, joined by ``+``."""

import re
from collections.abc import Mapping

from .errors import InputError

# A view is a text feature, a run of ones and an image feature.
VIEWS = {"static-disjoint": ("sentencepiece", "resnet18"), "contextual-disjoint": ("bert", "resnet18")}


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


def view_parts(text: str) -> tuple[str, str] | None:
    """The text and image features behind a view. Options that start ``image-`` go to the second."""
    name, options = parse_options(text)
    if name not in VIEWS or split_reduction(text)[1]:
        return None
    if "name" in options:
        raise InputError(f"'{text}' is a view, which is not stored. Name its parts: {', '.join(VIEWS[name])}.")
    for_text = {key: value for key, value in options.items() if not key.startswith("image-")}
    for_image = {key.removeprefix("image-"): value for key, value in options.items() if key not in for_text}
    return with_options(VIEWS[name][0], for_text), with_options(VIEWS[name][1], for_image)
