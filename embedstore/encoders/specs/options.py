"""The options in a feature's name."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...errors import InputError

if TYPE_CHECKING:
    from ..model_files import ModelFiles


class Options:
    """Typed access to ``option=value`` pairs. One that nobody asks for is an error."""

    def __init__(self, feature: str, given: Mapping[str, str], defaults: Mapping[str, str]) -> None:
        self.feature, self._given, self._defaults = feature, given, defaults
        self._asked: list[str] = []

    def text(self, name: str, default: str) -> str:
        self._asked.append(name)
        return self._given.get(name, self._defaults.get(name, default))

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """The first choice is the default."""
        if (value := self.text(name, choices[0]).lower()) not in choices:
            raise InputError(f"'{self.feature}': {name} is {' or '.join(choices)}, not '{value}'.")
        return value

    def flag(self, name: str, default: bool) -> bool:
        return self.choice(name, ("true", "false") if default else ("false", "true")) == "true"

    def number(self, name: str, default: int, least: int, most: int) -> int:
        value = self.text(name, str(default))
        if not (value.removeprefix("-").isdecimal() and least <= int(value) <= most):
            raise InputError(f"'{self.feature}': {name} is a whole number from {least} to {most}, not '{value}'.")
        return int(value)

    def layer(self, depth: int, default: int | None = None) -> int:
        """From 0, the embeddings, to ``depth``. Negative numbers count from the end."""
        return self.number("layer", depth if default is None else default, -depth - 1, depth) % (depth + 1)

    def model(self, default: str) -> "ModelFiles":
        from ..model_files import ModelFiles

        return ModelFiles.find(self.text("model", default), self.text("revision", "main"))

    def refuse_unknown(self) -> None:
        if unknown := [name for name in self._given if name not in self._asked]:
            raise InputError(
                f"'{self.feature}' has no option '{unknown[0]}'. It has: {', '.join(sorted(set(self._asked)))}."
            )
