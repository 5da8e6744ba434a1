"""What the shell offers for each argument. Left alone, click would offer no file names for plain text."""

from collections.abc import Iterable

import click
from click.shell_completion import CompletionItem


class _Text(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        if "-f" in param.opts:
            # An option without its value ends the parse, so the arguments before it are still unnamed.
            stores = [word for word in ctx.args if word.rstrip("/").endswith((".zarr", ".h5"))]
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
