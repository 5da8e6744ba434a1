"""Writes docs/reference.md from the commands' help and the packages' public names: `make reference`."""

import inspect
from pathlib import Path

import click

import embedstore
import embedstore.captioners
import judges
from embedstore_cli.main import commands

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Reference

Every command's `--help`, and every public Python name. `help(name)` has the details of each.
`make reference` writes this page.

Results go to standard output, and progress to standard error. A mistake gives one message and a status above 0;
in Python it raises an `embedstore.EmbedstoreError`.

## Shell completion

Commands, flags, files, features and judges complete once your shell's start-up file has its line:

    eval "$(_EMBEDSTORE_COMPLETE=bash_source embedstore)"    # ~/.bashrc
    eval "$(_EMBEDSTORE_COMPLETE=zsh_source embedstore)"     # ~/.zshrc
    _EMBEDSTORE_COMPLETE=fish_source embedstore | source     # ~/.config/fish/config.fish
"""


def leaves(command=commands, name="embedstore"):
    """Each command that does something, by its full name."""
    if not isinstance(command, click.Group):
        return {name: command}
    return {key: leaf for word, sub in command.commands.items() for key, leaf in leaves(sub, f"{name} {word}").items()}


def described(name, thing):
    summary = " ".join(inspect.getdoc(thing).split("\n\n")[0].split()).replace("``", "`")
    if not callable(thing) or (inspect.isclass(thing) and not issubclass(thing, judges.classifiers.base.Judge)):
        return f"- **`{name}`**: {summary}"
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    return f"- **`{name}`**`{inspect.Signature(bare)}`: {summary}"


def members(name, kind):
    if not inspect.isclass(kind) or issubclass(kind, Exception | judges.classifiers.base.Judge):
        return []
    public = {key: member for key, member in vars(kind).items() if key[0] != "_" and inspect.isfunction(member)}
    return [f"  {described(key, member)}" for key, member in public.items() if member.__doc__]


def reference():
    lines = [OPENING, "## Commands"]
    for name, command in leaves().items():
        text = command.get_help(click.Context(command, info_name=name, terminal_width=116, help_option_names=[]))
        lines += ["", f"### `{name}`", "", "```text", text, "```"]
    lines += ["", "## Python"]
    for package in (embedstore, judges, embedstore.captioners):
        lines += ["", f"### `{package.__name__}`", ""]
        for name in package.__all__:
            lines += [described(name, getattr(package, name)), *members(name, getattr(package, name))]
    return "\n".join(lines).replace(":func:", "").replace(":meth:", "").replace(":class:", "") + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
