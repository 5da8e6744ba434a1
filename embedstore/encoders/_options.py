"""The options in a feature's name, such as ``layer`` in ``bert-mean:layer=6``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._errors import InputError
from ._files import ModelFiles


@dataclass
class Options:
    """Typed access to a feature's ``option=value`` pairs.

    A spec declares its options by reading them. ``defaults`` take the place of the spec's own default values.
    ``continues`` is the identity of any earlier values that the feature must agree with.
    """

    feature: str
    values: Mapping[str, str]
    defaults: Mapping[str, str]
    continues: Mapping[str, Any] | None
    _declared: set[str] = field(default_factory=set)

    def text(self, name: str, default: str) -> str:
        self._declared.add(name)
        return self.values.get(name, self.defaults.get(name, default))

    def choice(self, name: str, choices: Sequence[str], default: str = "") -> str:
        """One of ``choices``, of which the first is the default unless another is given."""
        if (value := self.text(name, default or choices[0]).lower()) not in choices:
            raise InputError(f"'{self.feature}': {name} is {' or '.join(choices)}, not '{value}'.")
        return value

    def revised(self, name: str, current: str, original: str) -> str:
        """An option whose default was once ``original``. An identity that does not name it was made that way."""
        earlier = current if self.continues is None else self.continues.get(name, original)
        return self.choice(name, (current, original), earlier)

    def flag(self, name: str, default: bool) -> bool:
        return self.choice(name, ("true", "false"), str(default)) == "true"

    def number(self, name: str, default: int, least: int, most: int) -> int:
        value = self.text(name, str(default))
        if not (value.removeprefix("-").isdecimal() and least <= int(value) <= most):
            raise InputError(f"'{self.feature}': {name} is a whole number from {least} to {most}, not '{value}'.")
        return int(value)

    def layer(self, depth: int, default: int | None = None) -> int:
        """The ``layer`` option, from 0 (the embeddings) to ``depth``. Negative numbers count from the end."""
        return self.number("layer", depth if default is None else default, -depth - 1, depth) % (depth + 1)

    def model(self, default: str) -> ModelFiles:
        """The files that the ``model`` and ``revision`` options name."""
        return ModelFiles.find(self.text("model", default), self.text("revision", "main"))

    def refuse_unknown(self) -> None:
        """Raise InputError for an option that the spec did not read."""
        if unknown := [name for name in self.values if name not in self._declared]:
            raise InputError(
                f"'{self.feature}' has no option '{unknown[0]}'. It has: {', '.join(sorted(self._declared))}."
            )
