"""The commands that judge whole data sets: ``predict`` and ``audit``."""

from typing import Any

import click

from ._flags import with_flags
from ._options import Command, column_option, reading_options

_JUDGE_HELP = "fast, shipped, or a file that `train` saved."


def _running_options(command: Command) -> Command:
    """Add the options that say where the judge runs, and what it does at a broken shard."""
    options = [
        click.option("--images", multiple=True, metavar="DIR", help="Where the table's photos are. Repeatable."),
        click.option(
            "--on-error",
            type=click.Choice(["stop", "skip"]),
            default="stop",
            show_default=True,
            help="At a broken shard: stop, or leave it out and list it.",
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        click.option("--device", default="auto", show_default=True, help="Where to encode: cpu, cuda, cuda:1 or mps."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("data", nargs=-1)
@click.option("--text", "texts", multiple=True, metavar="CAPTION", help="A caption, instead of DATA. Repeatable.")
@click.option("--image", metavar="PHOTO", help="The photo that goes with --text, for a judge that looks at it.")
@click.option("--judge", metavar="JUDGE", help=f"{_JUDGE_HELP}  [default: shipped]")
@click.option(
    "-o",
    "--output",
    metavar="FILE.csv|FILE.parquet|DIR/",
    help="A folder gets each shard in its own format, and the same command resumes it.  [default: standard output]",
)
@click.option("--keep", metavar="human|machine", help="Write only the rows with this prediction, and those declined.")
@click.option("--prior", type=float, metavar="P", help="The share of machine captions that you expect.  [default: 0.5]")
@click.option("--max-fpr", type=float, metavar="R", help="Call at most this share of human captions machine.")
@click.option("--explain", is_flag=True, help="Add the words that moved each verdict most; + is towards machine.")
@_running_options
@reading_options
def predict(data: tuple[str, ...], **options: Any) -> None:
    """Judge captions: write the rows of DATA with p_machine and a prediction, or only those of one kind.

    DATA is tables, WebDataset tars, folders or globs of those, or one store.

    \b
    Example:
      embedstore predict --text "a man riding a wave on top of a surfboard" --explain
      embedstore predict captions.csv --judge mine.judge --max-fpr 0.01 -o verdicts.csv
      embedstore predict shards/ --judge fast --keep human -o clean/
    """
    from judges.curating import _predicting as predicting

    predicting.predict(data, **options)


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--judge", default="fast", show_default=True, metavar="JUDGE", help=_JUDGE_HELP)
@click.option("--sample", type=int, metavar="N", help="Judge only N rows, drawn evenly from all.")
@click.option("--seed", default=0, show_default=True, help="Decides the sample.")
@click.option(
    "--reference",
    metavar="LABELLED",
    help="Captions from your domain, labelled human and machine, on which to measure the judge's errors. "
    "Recommended for web text and short captions.",
)
@column_option("label")
@click.option("--machine-label", metavar="VALUE", help="For labels such as 0 and 1: the one that means machine.")
@click.option("--by", metavar="COLUMN", help="Also give the share for each value of this column.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--report", metavar="FILE", help="Write the scores, the shares and examples to this HTML file.")
@_running_options
@reading_options
def audit(data: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Estimate the share of captions that machines wrote, corrected for the judge's errors, with a 95% interval.

    DATA is tables, WebDataset tars, folders or globs of those, or one store.

    \b
    Example:
      embedstore audit shards/ --by domain --report audit.html
      embedstore audit "laion/*.parquet" --sample 100000 --reference labelled.csv --json
    """
    import judges

    found = judges.audit(data, progress=True, **options)
    click.echo(found.to_json() if as_json else with_flags(str(found)))
