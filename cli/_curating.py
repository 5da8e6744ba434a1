"""The commands that judge whole data sets: ``predict`` and ``audit``."""

from typing import Any

import click

from ._flags import with_flags
from ._options import Several, column_option, on_error_option, option, reading_options, repeatable, together

# The options that say which judge it is, what it knows of the data, and where it runs.
_judging_options = together(
    option("--judge", default="fast", metavar="JUDGE", help="fast, shipped, or a judge's file."),
    option(
        "--reference",
        metavar="TABLE",
        help="About 2,000 captions by people from the data's own source, such as an older crawl; or about 500 "
        "labelled rows of each class. Recommended for web text and short captions.",
    ),
    column_option("label", "The reference's column of labels, if its name is not a usual one."),
    option("--machine-label", metavar="VALUE", help="For labels such as 0 and 1: which means machine."),
    repeatable("--images", metavar="DIR", help="Where the table's photos are."),
    on_error_option(help="At a broken shard: stop, or leave it out and list it."),
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    option("--device", default="auto", help="Where to encode: cpu, cuda, cuda:1 or mps."),
)


@click.command()
@click.argument("data", nargs=-1)
@repeatable("--text", "texts", metavar="CAPTION", help="A caption, instead of DATA.")
@option("--image", metavar="PHOTO", help="The photo that goes with --text, for a judge that looks at it.")
@option(
    "-o",
    "--output",
    default="-",
    show_default="standard output",
    metavar="FILE.csv|FILE.parquet|DIR/",
    help="A folder gets each shard in its own format, and the same command resumes it.",
)
@option("--keep", metavar="CLASS", help="Write only the rows with this prediction, such as human.")
@option(
    "--declined",
    type=click.Choice(["keep", "drop"]),
    help="What becomes of rows that get no verdict.  [default: keep, but drop with a --keep other than human]",
)
@option("--overwrite", is_flag=True, help="Replace output that was made from another input, judge or options.")
@option("--prior", type=float, metavar="P", help="The expected share of the positive class.  [default: 0.5]")
@option(
    "--max-fpr",
    type=float,
    metavar="R",
    help="Flag at most this share of the other class, such as people's captions.  "
    "[default: 0.01 with --reference, or with --keep human and a shipped judge]",
)
@option("--explain", is_flag=True, help="Add the words that moved each verdict most; + is towards machine.")
@_judging_options
@reading_options
def predict(data: Several, **options: Any) -> None:
    """Judge rows: write those of DATA with their probabilities and a prediction, or only those of one class.

    DATA is tables, WebDataset tars, folders or globs of those, or one store.

    \b
    Example:
      embedstore predict --text "a man riding a wave on top of a surfboard" --explain
      embedstore predict captions.csv --judge mine.judge --max-fpr 0.01 -o verdicts.csv
      embedstore predict shards/ --keep human --reference old-crawl.parquet -o clean/
    """
    import judges

    judges.predict(data, **options)


@click.command()
@click.argument("data", nargs=-1, required=True)
@option("--sample", type=int, metavar="N", help="Judge only N rows, drawn evenly from all.")
@option("--seed", default=0, help="Decides the sample.")
@option("--by", metavar="COLUMN", help="Also give the share for each value of this column.")
@option("--json", "as_json", is_flag=True, help="Print JSON.")
@option("--report", metavar="FILE", help="Write the scores, the shares and examples to this HTML file.")
@_judging_options
@reading_options
def audit(data: Several, as_json: bool, **options: Any) -> None:
    """Estimate the share of captions that machines wrote, corrected for the judge's errors, with a 95% interval.

    DATA is tables, WebDataset tars, folders or globs of those, or one store. With a judge of two other classes, the
    share is that of the rows of its positive class.

    \b
    Example:
      embedstore audit shards/ --by domain --report audit.html
      embedstore audit "laion/*.parquet" --sample 100000 --reference old-crawl.parquet --json
    """
    import judges

    found = judges.audit(data, progress=True, **options)
    click.echo(found.to_json() if as_json else with_flags(str(found)))
