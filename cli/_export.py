"""The command ``export``."""

import os
from typing import Any

import click

from ._options import reading_options


@click.command()
@click.argument("judge")
@click.argument("data", nargs=-1)
@click.option("-o", "--output", required=True, metavar="FILE", help="The judge file to write.")
@click.option(
    "--int8", is_flag=True, help="Round the weights to 8 bits: smaller and faster, but less exact. Needs DATA."
)
@click.option("--images", multiple=True, metavar="DIR", help="Where the photos of DATA are. Repeatable.")
@reading_options
def export(judge: str, data: tuple[str, ...], output: str, int8: bool, images: tuple[str, ...], **reading: Any) -> None:
    """Write a judge with its encoders inside, so that it runs without torch, transformers or a network.

    DATA is tables of your own rows, on which the new judge's verdicts are compared with those of JUDGE.

    \b
    Example:
      embedstore export mine.judge -o portable.judge
      embedstore export mine.judge captions.csv --int8 -o small.judge
    """
    import numpy as np

    import judges
    from embedstore.table._inputs import Inputs
    from judges.training._arguments import checked_output

    if int8 and not data:
        raise click.UsageError("--int8 changes some verdicts. To count them, give a table of your rows after JUDGE.")
    checked_output(output, [judge, *data], "`output`")
    original, rows = judges.load(judge), Inputs(data, check_labels=False, **reading).table() if data else None
    before = original.predict(rows, images) if rows else None
    original.export(output, int8=int8)
    click.echo(f"Wrote {output} ({os.path.getsize(output) / 1e6:,.1f} MB).")
    if before is not None:
        after = judges.load(output).predict(rows, images)
        if len(original.classes_):
            click.echo(f"It changed {(before != after).sum():,} of {len(before):,} verdicts.")
        else:
            click.echo(f"It changed the {len(before):,} predictions by at most {np.nanmax(abs(before - after)):.3g}.")
