"""Writes docs/reference.md from the commands' help and the packages' public names: `make reference`."""

import inspect
import re
import textwrap
from dataclasses import is_dataclass
from functools import cached_property
from pathlib import Path

import click
from sklearn.base import BaseEstimator, ClassifierMixin

import embedstore
import embedstore.captioners
import judges
from embedstore_cli.main import commands
from judges.classifiers._base import Judge, ProbabilisticJudge

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
LISTS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns", "See Also")
OPENING = """# Reference

Every command's `--help`, and every public Python name. `make reference` writes this page.
It has the [commands](#commands), and then the packages [`embedstore`](#embedstore), [`judges`](#judges) and
[`embedstore.captioners`](#embedstorecaptioners).

Results go to standard output, and progress to standard error. A mistake gives one message and a status above 0;
in Python it raises an `embedstore.EmbedstoreError`.

## Shell completion

Commands, flags, files, features and judges complete once your shell's start-up file has its line:

    eval "$(_EMBEDSTORE_COMPLETE=bash_source embedstore)"    # ~/.bashrc
    eval "$(_EMBEDSTORE_COMPLETE=zsh_source embedstore)"     # ~/.zshrc
    _EMBEDSTORE_COMPLETE=fish_source embedstore | source     # ~/.config/fish/config.fish
"""
# The other methods of these classes serve the rest of the project.
FOR_USERS = {
    embedstore.LazyFeature: ("blocks", "take", "n_columns"),
    embedstore.Store: ("rows", "skipped", "features", "batches", "add", "append", "remove", "set_column"),
    embedstore.SystemComparison: ("systems", "comparisons", "per_image", "notes", "write_table", "to_json"),
    judges.Ridge: ("fit", "predict"),
    Judge: ("decision_function", "predict"),
    judges.SavedJudge: ("predict_proba", "predict", "verdicts", "explain", "rules", "save", "export"),
}
SHARED = """#### Methods of the classifiers

The [kinds of judge](classifiers.md) above, except `Ridge`, share these methods.
`LinearSVM` and `PolySVM` have no `predict_proba`.
"""


def leaves(command=commands, name="embedstore"):
    """Each command that does something, by its full name."""
    if not isinstance(command, click.Group):
        return {name: command}
    return {key: leaf for word, sub in command.commands.items() for key, leaf in leaves(sub, f"{name} {word}").items()}


def public_members(kind):
    """A class's documented methods and properties, less those that `shared_methods` gives."""
    if not inspect.isclass(kind):
        return {}
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in ("embedstore", "judges")]
    bases = [kind] if issubclass(kind, ClassifierMixin) else reversed(ours)
    members = {name: member for base in bases for name, member in vars(base).items() if not name.startswith("_")}
    if kind in FOR_USERS:
        members = {name: members[name] for name in FOR_USERS[kind]}
    return {
        name: member
        for name, member in members.items()
        if (inspect.isfunction(member) or isinstance(member, property | cached_property)) and member.__doc__
    }


def shared_methods():
    """The methods that the classifiers inherit, which stand once and not under each of them."""
    methods = public_members(Judge) | public_members(ProbabilisticJudge)
    return [SHARED.strip(), *(entry(5, f"classifier.{key}", member) for key, member in methods.items())]


def call(name, thing):
    """The signature without its annotations; or None for what users do not call, such as a property or a Store."""
    if inspect.isclass(thing):
        if not (issubclass(thing, BaseEstimator) or "Parameters\n---" in thing.__doc__ or is_dataclass(thing)):
            return None
    elif not callable(thing):
        return None
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", 116, subsequent_indent="    ", break_on_hyphens=False)


def as_markdown(docstring):
    """A numpy-style docstring, with its entries as lists and its examples as code."""
    opening, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    blocks = paragraphs(opening)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        blocks += [f"**{title}**", *([entries(body)] if title in LISTS else paragraphs(body))]
    return "\n\n".join(blocks)


def paragraphs(text):
    blocks = [block for block in text.strip().split("\n\n") if block]
    return [f"```pycon\n{block}\n```" if ">>>" in block else inline(block) for block in blocks]


def entries(text):
    """Each `name : type` line and the indented description under it, as one item of a list."""
    items = []
    for item in re.split(r"\n+(?=\S)", text.strip()):
        head, _, description = inline(item).partition("\n")
        name, _, kind = head.partition(" : ")
        label = f"`{name}`" if re.fullmatch(r"[\w*.]+(, [\w*.]+)*", name) else name
        label += f" ({kind})" if kind else ""
        items.append(f"- {label}: {' '.join(description.split())}" if description else f"- {label}")
    return "\n".join(items)


def inline(text):
    return re.sub(r":(func|meth|class|attr):", "", text).replace("``", "`")


def entry(level, name, thing):
    signature = call(name, thing)
    code = [f"```text\n{signature}\n```"] if signature else []
    return "\n\n".join([f"{'#' * level} `{name}`", *code, as_markdown(inspect.getdoc(thing))])


def reference():
    blocks = [OPENING.strip(), "## Commands"]
    for name, command in leaves().items():
        text = command.get_help(click.Context(command, info_name=name, terminal_width=116, help_option_names=[]))
        blocks += [f"### `{name}`", f"```text\n{text}\n```"]
    blocks.append("## Python")
    for package in (embedstore, judges, embedstore.captioners):
        blocks.append(f"### `{package.__name__}`")
        for name in package.__all__:
            thing = getattr(package, name)
            blocks.append(entry(4, f"{package.__name__}.{name}", thing))
            blocks += [entry(5, f"{name}.{key}", member) for key, member in public_members(thing).items()]
        if package is judges:
            blocks += shared_methods()
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
