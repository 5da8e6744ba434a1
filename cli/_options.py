"""The flags that say how to read a table, shared by the commands that read one.

What the shell offers for each argument. Left alone, click would offer no file names for plain text.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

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


class _Text(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        if "-f" in param.opts:
            from embedstore.store.locations import SUFFIXES

            # An option without its value ends the parse, so the arguments before it are still unnamed.
            stores = [word for word in ctx.args if word.rstrip("/").endswith(SUFFIXES)]
            return _last_of_join(_features(stores[0] if stores else None), incomplete)
        if "-j" in param.opts:
            from judges.classifiers.registry import JUDGES

            return _last_of_join(JUDGES, incomplete)
        return [CompletionItem(incomplete, type="file")]


def add_completion(command: click.Command) -> None:
    for param in command.params:
        if param.type is click.STRING:
            param.type = _Text()


def _features(path: str | None) -> list[str]:
    """Those that the store holds, or with no store those that can be embedded."""
    import embedstore
    from embedstore.encoders.registry import FEATURES
    from embedstore.names import JOINS, VIEWS

    try:
        store = embedstore.open(path) if path else None
    except embedstore.EmbedstoreError:
        return []
    if store is None:
        return [*FEATURES, *VIEWS, *JOINS]
    return [name for name in dict.fromkeys([*store.features, *VIEWS, *JOINS]) if name in store]


def _last_of_join(names: Iterable[str], incomplete: str) -> list[CompletionItem]:
    before, plus, last = incomplete.rpartition("+")
    return [CompletionItem(before + plus + name) for name in names if name.startswith(last)]
