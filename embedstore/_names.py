"""The syntax of feature and judge names: ``name:option=value,option=value``, joined by ``+``.

A *join* puts features side by side, and some joins have a name of their own. A *view* is computed on reading from two
stored features. A *reduction* is a suffix: ``@100`` for a PCA of whole rows, ``@tokens20`` for one of each token.
A *pooling* is a suffix too, and a view of one sequence: ``@mean`` of all its tokens, or ``@text@mean`` of a span.

The value of ``prompt`` is free text. It keeps its spaces, and runs up to the next option, reduction or joined feature.
It may also be written as a JSON string, in double quotes, which can hold anything.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from ._errors import InputError, UnknownFeatureError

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
POOLINGS = ("first", "last", "mean", "max")
# The parts of a row of combined-vit. Any other span is written START..STOP.
SPANS = ("text", "patches")
_POOLING = rf"(?:@(?P<span>{'|'.join(SPANS)}|(?:-?\d+)?\.\.(?:-?\d+)?))?@(?P<method>{'|'.join(POOLINGS)})"
_REDUCTION = r"@(?:tokens)?\d+"
_TEXT_OPTIONS = ("normalise",)
_PROMPT = re.compile(
    r"""
    (?<=[:,]) \s* prompt= (?: (?P<quoted> "(?:[^"\\]|\\.)*" ) \s* | (?P<plain> .*? ) )
    (?= ,[\w-]+= | ,\s+(?:model|revision|name|normalise|length|prompt-name)=    # another option,
      | (?:@(?:tokens)?\d+)* (?: \Z                                             # or any reductions, then the end
          | \+\s* \w[\w.-]* (?: \s*\Z | \s*\+ | @ | :[\w-]+= ) ) )              # or a joined feature
    """,
    re.VERBOSE | re.DOTALL,
)


class Pooling(NamedTuple):
    """The parts of a name such as ``bert@1..-1@mean``. The span of a whole sequence is empty."""

    source: str
    span: str
    method: str

    @property
    def suffix(self) -> str:
        return f"@{self.span}@{self.method}" if self.span else f"@{self.method}"

    @property
    def is_named_span(self) -> bool:
        return self.span in SPANS

    def lacks_span(self) -> UnknownFeatureError:
        """The error for a named span of a sequence that has none."""
        return UnknownFeatureError(
            f"Only combined-vit has the span '{self.span}'. Give the tokens by number: "
            f"'{self.source}@1..-1@{self.method}' leaves out the first and the last."
        )


def parse_options(text: str) -> tuple[str, dict[str, str]]:
    """Split ``"bert-mean:layer=6"`` into ``("bert-mean", {"layer": "6"})``."""
    name, colon, rest = _with_quoted_prompts(text).strip().partition(":")
    options: dict[str, str] = {}
    for option in re.split(r"[,:]\s*(?=[\w-]+=)", rest) if colon else []:
        key, _, value = (part.strip() for part in option.partition("="))
        if not key or not value:
            raise InputError(f"'{text}': write options as {name}:option=value,option=value.")
        if key in options:
            raise InputError(f"'{text}' gives the option '{key}' twice.")
        options[key] = _unquoted(value) if key == "prompt" else value
    return name, options


def with_options(name: str, options: Mapping[str, str]) -> str:
    """The one spelling of a name, whatever the order of its options."""
    listed = ",".join(f"{key}={_spelled(key, value)}" for key, value in sorted(options.items()))
    return f"{name}:{listed}" if listed else name


def split_reduction(text: str) -> tuple[str, str]:
    """Split ``"bert@tokens20@100"`` into ``("bert", "@tokens20@100")``."""
    suffix = re.search(f"({_REDUCTION})+$", text)
    return (text[: suffix.start()], suffix[0]) if suffix else (text, "")


def pooling_of(text: str) -> Pooling | None:
    """The pooling that ends a name, or None if it ends in none."""
    suffix = re.search(f"{_POOLING}$", text)
    return Pooling(text[: suffix.start()], suffix["span"] or "", suffix["method"]) if suffix else None


def canonical(text: str) -> str:
    """The spelling under which a feature is stored."""
    parts = (_split_suffixes(part.strip()) for part in _with_quoted_prompts(text).split("+"))
    return "+".join(with_options(*parse_options(name)) + suffix for name, suffix in parts)


def stored_name(text: str) -> str:
    """The name of a single feature in a store: its ``name`` option, if it has one."""
    base, suffix = _split_suffixes(text)
    name, options = parse_options(base)
    return (options.get("name") or with_options(name, options)) + suffix


def joined(text: str) -> list[str]:
    """The single features and views that lie side by side in ``text``. A named join gives each part its options."""
    parts = []
    for part in canonical(text).split("+"):
        name, options = parse_options(part)
        if name not in JOINS or _split_suffixes(part)[1]:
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
    if name not in VIEWS or _split_suffixes(text)[1]:
        return None
    if "name" in options:
        raise InputError(f"'{text}' is a view, which is not stored. Name its parts: {', '.join(VIEWS[name])}.")
    for_text = {key: value for key, value in options.items() if not key.startswith("image-")}
    for_image = {key.removeprefix("image-"): value for key, value in options.items() if key not in for_text}
    if name.startswith("siglip"):
        for_text, for_image = options, _for_image(options)
    return with_options(VIEWS[name][0], for_text), with_options(VIEWS[name][1], for_image)


def _split_suffixes(text: str) -> tuple[str, str]:
    """Split ``"bert@mean@100"`` into ``("bert", "@mean@100")``."""
    suffix = re.search(f"({_REDUCTION}|{_POOLING})+$", text)
    return (text[: suffix.start()], suffix[0]) if suffix else (text, "")


def _for_image(options: Mapping[str, str]) -> dict[str, str]:
    """The options without those that only a text feature has."""
    return {key: value for key, value in options.items() if key not in _TEXT_OPTIONS}


def _with_quoted_prompts(text: str) -> str:
    """The same name with each prompt in quotes, so that it can be split at its punctuation."""
    return _PROMPT.sub(lambda it: "prompt=" + _quoted(_unquoted(it["quoted"]) if it["quoted"] else it["plain"]), text)


def _spelled(option: str, value: str) -> str:
    """An option's value as a name holds it: as it is, unless it is a prompt that could be read as something else."""
    is_plain = option != "prompt" or (value.isprintable() and not re.search(r'^"|[+=@]|^$', value))
    return value if is_plain else _quoted(value)


def _quoted(prompt: str) -> str:
    """A prompt as a JSON string, in which the characters that divide a name are escaped."""
    return re.sub(r"[+=@]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(prompt))


def _unquoted(quoted: str) -> str:
    try:
        return str(json.loads(quoted, strict=False))
    except ValueError:
        raise InputError(f"The prompt {quoted} is in quotes, but is not a JSON string. Double any backslash.") from None
