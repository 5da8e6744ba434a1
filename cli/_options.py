"""The options that several commands share, and what the shell offers to complete an option's value."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import click
from click.shell_completion import CompletionItem

import embedstore

Decorator = Callable[[Any], Any]
# What a command gets for an option or an argument that can be repeated.
Several = tuple[str, ...]
option = partial(click.option, show_default=True)


def repeatable(*names: str, help: str, **settings: Any) -> Decorator:
    """Return an option that can be given several times."""
    return option(*names, multiple=True, help=f"{help} Repeatable.", **settings)


def together(*options: Decorator) -> Decorator:
    """Return a decorator that adds all these options, in this order."""
    return lambda command: reduce(lambda decorated, add: add(decorated), reversed(options), command)


def column_option(role: str, text: str = "") -> Decorator:
    """Return the option ``--ROLE-column``. The command gets all of these as one mapping, ``columns``."""

    def gather(context: click.Context, parameter: click.Parameter, name: str | None) -> None:
        context.params.setdefault("columns", {}).update({} if name is None else {role: name})

    text = text or f"The column that holds the {role}, if its name is not a usual one, or a path such as COLUMN.KEY."
    return option(f"--{role.replace('_', '-')}-column", metavar="NAME", help=text, callback=gather, expose_value=False)


encoding_option = option("--encoding", help="The tables' text encoding, such as cp1252, if it is not UTF-8.")
reading_options = together(column_option("image"), column_option("caption"), encoding_option)
on_error_option = partial(option, "--on-error", type=click.Choice(["stop", "skip"]), default="stop")
where_option = repeatable(
    "--where", metavar="CONDITION", help="Use only such rows, as in source=human,blip or 'source!=git' or 'score>0.5'."
)
split_option = option(
    "--split",
    metavar="COLUMN",
    help="Never train on the rows that it marks val or test; or none, to ignore such a column.  "
    "[default: split, if there is one]",
)


class CompletedText(click.types.StringParamType):
    """Text that the shell completes as a feature, a judge or a file. Left alone, click would offer nothing."""

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        if "-f" in param.opts:
            # An option without its value ends the parse, so the arguments before it are still unnamed.
            names = _features(ctx.args)
        elif "-j" in param.opts:
            from judges.classifiers._registry import JUDGES

            names = list(JUDGES)
        else:
            return [CompletionItem(incomplete, type="file")]
        before, plus, last = incomplete.rpartition("+")
        return [CompletionItem(before + plus + name) for name in names if name.startswith(last)]


def _features(words: list[str]) -> list[str]:
    """Return the features of the store that these words name, or with no store those that can be embedded."""
    from embedstore._names import JOINS, VIEWS
    from embedstore.encoders._registry import FEATURES
    from embedstore.store._locations import SUFFIXES

    if not (paths := [word for word in words if word.rstrip("/").endswith(SUFFIXES)]):
        return [*FEATURES, *VIEWS, *JOINS]
    try:
        store = embedstore.open(paths[0])
    except embedstore.EmbedstoreError:
        return []
    return [name for name in dict.fromkeys([*store.features, *VIEWS, *JOINS]) if name in store]
