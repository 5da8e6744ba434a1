"""The flags that say how to read a table, shared by the commands that read one."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def column_option(role: str) -> Callable[[Command], Command]:
    """``--ROLE-column``. The command gets all of these as one mapping, ``columns``."""

    def gather(context: click.Context, parameter: click.Parameter, name: str | None) -> None:
        context.params.setdefault("columns", {}).update({} if name is None else {role: name})

    text = f"The column that holds the {role}, if its name is not a usual one."
    return click.option(f"--{role}-column", metavar="NAME", help=text, callback=gather, expose_value=False)


def reading_options(command: Command) -> Command:
    """Gives the command ``columns`` and ``encoding``."""
    encoding = click.option("--encoding", help="The files' text encoding, if not UTF-8, UTF-16 or Windows-1252.")
    return column_option("image")(column_option("caption")(encoding(command)))
