"""The ``embedstore`` command."""

import signal
import sys
import warnings

import click

from embedstore._errors import EmbedstoreError, without_secrets

from ._captioners import captioner
from ._curating import audit, predict
from ._embed import demo, embed, fetch
from ._export import export
from ._flags import name_flags_in_messages
from ._judges import evaluate, train
from ._options import add_completion
from ._review import review
from ._score import score
from ._similarity import duplicates, search
from ._stores import copy, import_vectors, info, label, reduce, remove, repair, verify


@click.group(
    commands=[
        demo,
        embed,
        fetch,
        import_vectors,
        info,
        verify,
        repair,
        copy,
        remove,
        reduce,
        search,
        duplicates,
        label,
        review,
        evaluate,
        train,
        export,
        predict,
        audit,
        captioner,
        score,
    ],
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
        add_completion(command)
        command.callback = name_flags_in_messages(command.callback)


_prepare(commands)


def main() -> None:
    # A rented machine says SIGTERM before it goes. Like Ctrl-C, that commits the blocks that are ready.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: without_secrets(f"Warning: {message}\n")
    try:
        sys.exit(commands.main(prog_name="embedstore", standalone_mode=False))
    except click.ClickException as error:
        error.message = without_secrets(error.message)
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Interrupted. Any finished work that was written is kept. Run the same command again.", err=True)
        sys.exit(130)
    except (EmbedstoreError, OSError) as error:
        sys.exit(without_secrets(f"Error: {error}"))
    except MemoryError:
        sys.exit("Error: There is not enough memory. Allow more, or give the input in smaller parts.")
