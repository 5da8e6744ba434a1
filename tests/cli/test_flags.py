import sys
import warnings

import click
import pytest
from click.testing import CliRunner

from embedstore._errors import InputError
from embedstore_cli._flags import name_flags_in_messages, with_flags
from embedstore_cli.main import commands


@pytest.mark.parametrize(
    ("command", "python", "shell"),
    [
        ("embed", 'Pass `images`, or `on_error="skip"`.', "Pass --images, or --on-error skip."),
        ("embed", "`images=DIR`", "--images DIR"),
        ("embed", "`normalise=False`", "--no-normalise"),
        ("embed", '`columns={"caption": ...}`', "--caption-column"),
        ("embed", "`columns={'label': 'is bot'}`", "--label-column 'is bot'"),
        ("embed", "`features='bert:name=NEW'`", "-f bert:name=NEW"),
        ("embed", '`columns={"image": NAME}`', "--image-column NAME"),
        ("embed", "`data`", "DATA"),
        ("evaluate", "`leave_one_out=True`", "--leave-one-out"),
        ("evaluate", "`pca=None`", "--pca none"),
        ("evaluate", '`where="split=train"`', "--where split=train"),
        ("predict", "`max_fpr` or `max_fpr=0.01`", "--max-fpr or --max-fpr 0.01"),
    ],
)
def test_arguments_become_flags(command, python, shell):
    assert with_flags(python, commands.commands[command]) == shell


@pytest.mark.parametrize("text", ["`embedstore verify`", "`max_fpr`", '`columns={"caption": ...}`', "images", "`"])
def test_other_text_stays(text):
    assert with_flags(text, commands.commands["evaluate"]) == text


def test_errors_warnings_and_notes_are_rewritten_but_output_is_not():
    @click.command()
    @click.option("--max-fpr")
    @name_flags_in_messages
    def command(max_fpr):
        print("A caption about `max_fpr`.")
        print("A note on `max_fpr`.", file=sys.stderr)
        click.echo(warnings.formatwarning("Mind `max_fpr`.", UserWarning, "file", 1), err=True)
        raise InputError("Raise `max_fpr`.")

    done = CliRunner().invoke(command)
    assert done.stdout == "A caption about `max_fpr`.\n"
    assert "A note on --max-fpr." in done.stderr and "Mind --max-fpr." in done.stderr
    assert isinstance(done.exception, InputError) and str(done.exception) == "Raise --max-fpr."
