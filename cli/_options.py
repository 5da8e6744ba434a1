"""The options that several commands share, and what the shell offers to complete an option's value."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

Command = TypeVar("Command", bound=Callable[..., Any])


def column_option(role: str, text: str = "") -> Callable[[Command], Command]:
    """Return the option ``--ROLE-column``. The command gets all of these as one mapping, ``columns``."""

    def gather(context: click.Context, parameter: click.Parameter, name: str | None) -> None:
        context.params.setdefault("columns", {}).update({} if name is None else {role: name})

    text = text or f"The column that holds the {role}, if its name is not a usual one, or a path such as COLUMN.KEY."
    flag = f"--{role.replace('_', '-')}-column"
    return click.option(flag, metavar="NAME", help=text, callback=gather, expose_value=False)


def reading_options(command: Command) -> Command:
    """Add the options that say how to read a table. The command gets them as ``columns`` and ``encoding``."""
    encoding = click.option("--encoding", help="The files' text encoding, such as cp1252, if it is not UTF-8.")
    return column_option("image")(column_option("caption")(encoding(command)))


def add_completion(command: click.Command) -> None:
    """Complete a command's text values as features, judges or files. Left alone, click would offer nothing."""
    for param in command.params:
        if param.type is click.STRING:
            param.type = _CompletedText()


class _CompletedText(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        if "-f" in param.opts:
            from embedstore.store._locations import SUFFIXES

            # An option without its value ends the parse, so the arguments before it are still unnamed.
            stores = [word for word in ctx.args if word.rstrip("/").endswith(SUFFIXES)]
            return _complete_last_part(_features(stores[0] if stores else None), incomplete)
        if "-j" in param.opts:
            from judges.classifiers._registry import JUDGES

            return _complete_last_part(JUDGES, incomplete)
        return [CompletionItem(incomplete, type="file")]


def _features(path: str | None) -> list[str]:
    """Return the features that a store holds, or with no store those that can be embedded."""
    import embedstore
    from embedstore._names import JOINS, VIEWS
    from embedstore.encoders._registry import FEATURES

    if path is None:
        return [*FEATURES, *VIEWS, *JOINS]
    try:
        store = embedstore.open(path)
    except embedstore.EmbedstoreError:
        return []
    return [name for name in dict.fromkeys([*store.features, *VIEWS, *JOINS]) if name in store]


def _complete_last_part(names: Iterable[str], incomplete: str) -> list[CompletionItem]:
    before, plus, last = incomplete.rpartition("+")
    return [CompletionItem(before + plus + name) for name in names if name.startswith(last)]
