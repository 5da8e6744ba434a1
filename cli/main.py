"""The ``embedstore`` command."""

import signal
import sys
import warnings

import click

from embedstore._errors import EmbedstoreError, without_secrets

from ._captioners import captioner, score
from ._curating import audit, predict
from ._embed import demo, embed, fetch
from ._flags import name_flags_in_messages
from ._judges import evaluate, export, review, train
from ._options import CompletedText
from ._stores import copy, duplicates, import_vectors, info, label, reduce, remove, repair, search, verify

_FOR_STORES = [import_vectors, info, verify, repair, copy, remove, reduce, search, duplicates, label]


@click.group(
    commands=[demo, embed, fetch, *_FOR_STORES, review, evaluate, train, export, predict, audit, captioner, score],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="embedstore")
def commands() -> None:
    """Embed images and captions once, then tell human captions from machine ones in seconds.

    \b
    Example:
      embedstore embed captions.csv -o stores/mine.zarr
      embedstore evaluate stores/mine.zarr
      embedstore predict --text "a man riding a wave on top of a surfboard"
    """


def _prepare(command: click.Command) -> None:
    """Give a command, or each one in a group, shell completion and messages that name flags."""
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _prepare(subcommand)
    elif command.callback:
        for param in command.params:
            param.type = CompletedText() if param.type is click.STRING else param.type
        command.callback = name_flags_in_messages(command.callback)


_prepare(commands)


def main() -> None:
    # A rented machine says SIGTERM before it goes. Like Ctrl-C, that commits the blocks that are ready.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: without_secrets(f"Warning: {message}\n")
    try:
        sys.exit(commands.main(prog_name="embedstore", standalone_mode=False))
    except click.ClickException as error:
        vars(error).update(message=without_secrets(error.message))
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Interrupted. Any finished work that was written is kept. Run the same command again.", err=True)
        sys.exit(130)
    except (EmbedstoreError, OSError) as error:
        sys.exit(without_secrets(f"Error: {error}"))
    except MemoryError:
        sys.exit("Error: There is not enough memory. Allow more, or give the input in smaller parts.")
