"""Rewrites the Python arguments in a message as command-line flags.

The library's errors, warnings and notes name an argument in backticks, as in "Pass `images`". Someone at the command
line reads "Pass --images" instead. Backticked text that is no parameter of the running command stays as it is.
"""

import ast
import functools
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from typing import Any, TextIO

import click

from embedstore._errors import EmbedstoreError

# Either `columns={"ROLE": VALUE}`, which is the flag --ROLE-column, or `NAME` with or without `=VALUE`.
_ARGUMENT = re.compile(r"""`columns=\{["'](\w+)["']: ([^`\n]+)\}`|`(\w+)(?:=([^`\n]+))?`""")


def with_flags(text: str, command: click.Command | None = None) -> str:
    """Return ``text`` with each backticked argument of ``command``, by default the running one, as its flag."""
    parameters = {each.name: each for each in (command or click.get_current_context().command).params}

    def rewrite(match: re.Match[str]) -> str:
        role, column, name, value = match.groups()
        parameter = parameters.get(name or f"{role}_column")
        return _spell(parameter, column or value or "...") if parameter else match[0]

    return _ARGUMENT.sub(rewrite, text)


def name_flags_in_messages(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a command's function, so that its errors and all that it writes to standard error name flags."""

    @functools.wraps(callback)
    def run(**parameters: Any) -> Any:
        try:
            with redirect_stderr(RewritingStream(sys.stderr)):
                return callback(**parameters)
        except EmbedstoreError as error:
            error.args = (with_flags(str(error)),)
            raise

    return run


class RewritingStream:
    """Passes text to a stream through `with_flags`. Never send users' data through it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._command = stream, click.get_current_context().command

    def write(self, text: str) -> int:
        self._stream.write(with_flags(text, self._command))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _spell(parameter: click.Parameter, value: str) -> str:
    if isinstance(parameter, click.Argument):
        return parameter.human_readable_name
    flag = parameter.opts[0]
    if value in ("...", "True"):
        return flag
    if value == "False":
        return parameter.secondary_opts[0] if parameter.secondary_opts else f"no {flag}"
    with suppress(ValueError, SyntaxError):  # a placeholder such as DIR stands for itself
        value = ast.literal_eval(value)
    return f"{flag} {'none' if value is None else shlex.quote(str(value))}"
