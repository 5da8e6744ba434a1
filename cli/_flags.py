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
from contextlib import redirect_stderr
from typing import Any, TextIO, cast

import click

from embedstore._errors import EmbedstoreError

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`\n]+))?`")


def with_flags(text: str, command: click.Command | None = None) -> str:
    """Return ``text`` with each backticked argument of ``command``, by default the running one, as its flag."""
    command = command or click.get_current_context().command
    parameters = {parameter.name: parameter for parameter in command.params}

    def rewrite(match: re.Match[str]) -> str:
        name, value = match[1], _parse(match[2] or "...")
        if name == "columns" and isinstance(value, dict):
            pairs = [(f"{role}_column", column) for role, column in value.items()]
        else:
            pairs = [(name, value)]
        if any(name not in parameters for name, _ in pairs):
            return match[0]
        return " ".join(_spell(parameters[name], value) for name, value in pairs)

    return _ARGUMENT.sub(rewrite, text)


def rewriting(stream: TextIO) -> TextIO:
    """Return a stream that passes text to ``stream`` through `with_flags`. Never send users' data through it."""
    return cast(TextIO, _RewritingStream(stream, click.get_current_context().command))


def name_flags_in_messages(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a command's function, so that its errors and all that it writes to standard error name flags."""

    @functools.wraps(callback)
    def run(**parameters: Any) -> Any:
        try:
            with redirect_stderr(rewriting(sys.stderr)):
                return callback(**parameters)
        except EmbedstoreError as error:
            error.args = (with_flags(str(error)),)
            raise

    return run


class _RewritingStream:
    def __init__(self, stream: TextIO, command: click.Command) -> None:
        self._stream, self._command = stream, command

    def write(self, text: str) -> int:
        self._stream.write(with_flags(text, self._command))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _PlaceholdersAsText(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(node.id)


def _parse(source: str) -> Any:
    """Return the value of a Python literal, in which a placeholder such as DIR stands for itself."""
    try:
        return ast.literal_eval(_PlaceholdersAsText().visit(ast.parse(source, mode="eval")))
    except (ValueError, SyntaxError):
        return source


def _spell(parameter: click.Parameter, value: Any) -> str:
    if isinstance(parameter, click.Argument):
        return parameter.human_readable_name
    flag = parameter.opts[0]
    if value is ... or value is True:
        return flag
    if value is False:
        return parameter.secondary_opts[0] if parameter.secondary_opts else f"no {flag}"
    if isinstance(value, dict):
        return " ".join(f"{flag} {_word(key)}={_word(item)}" for key, item in value.items())
    if isinstance(value, list | tuple) and parameter.multiple:
        return " ".join(f"{flag} {_word(item)}" for item in value)
    return f"{flag} {_word(value)}"


def _word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_word, value))
    if value is ...:
        return "..."
    return "none" if value is None else shlex.quote(str(value))
