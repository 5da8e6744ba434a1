from typing import Any

import click

from ._flags import with_flags
from .table_options import reading_options


@click.command()
@click.argument("store")
@click.option("-o", "--output", required=True, metavar="JUDGE_FILE", help="Where to save the judge.")
@click.option(
    "-f", "--feature", metavar="FEATURE", help="A feature, or several joined by +.  [default: the recommended one]"
)
@click.option(
    "-j",
    "--judge",
    metavar="JUDGE",
    help="kernel-svm, logistic, linear-svm, poly-svm, naive-bayes, dnn, tree, forest or boosting, with options as "
    "in linear-svm:C=10.  [default: the recommended one]",
)
@click.option("--pca", metavar="N", help="Reduce the feature to N components first.  [default: none]")
@click.option("--target", default="label", show_default=True, metavar="COLUMN", help="What to predict.")
@click.option(
    "--group",
    metavar="COLUMN",
    help="Rows that share a value are held out together.  [default: image, or else the caption]",
)
@click.option("--where", multiple=True, metavar="COLUMN=VALUE,...", help="Use only these rows. Repeatable.")
@click.option("--seed", default=0, show_default=True, help="Decides the folds, and the judge's draws.")
@click.option(
    "--memory", default="1.5GB", show_default=True, metavar="SIZE", help="A fit that needs more is approximated."
)
def train(store: str, output: str, **options: Any) -> None:
    """Train a judge on a store, calibrate it on held-out images, and save it as one file.

    Prints how it did on those images and, for a tree, its rules.

    \b
    Example:
      embedstore train stores/coco.zarr -o mine.judge
      embedstore train stores/coco.zarr -o rules.judge -f surface -j tree
    """
    import judges
    from judges.arguments import checked_output

    path = checked_output(output, [store])
    judge = judges.train(store, progress=True, **options)
    judge.save(path)
    click.echo(with_flags(str(judge)))
    click.echo(f"Saved {path}.", err=True)


@click.command()
@click.argument("data", required=False)
@click.option("--text", "texts", multiple=True, metavar="CAPTION", help="A caption, instead of DATA. Repeatable.")
@click.option("--image", metavar="PHOTO", help="The photo that goes with --text, for a judge that looks at it.")
@click.option("--judge", metavar="JUDGE_FILE", help="What `train` saved.  [default: the shipped judge]")
@click.option("--images", multiple=True, metavar="DIR", help="Where the table's photos are. Repeatable.")
@click.option("-o", "--output", metavar="FILE.csv", help="[default: standard output]")
@click.option("--prior", type=float, metavar="P", help="The share of machine captions that you expect.  [default: 0.5]")
@click.option("--max-fpr", type=float, metavar="R", help="Call at most this share of human captions machine.")
@click.option("--explain", is_flag=True, help="Add the words that moved each verdict most; + is towards machine.")
@click.option("--device", default="auto", show_default=True, help="Where to encode: cpu, cuda, cuda:1 or mps.")
@reading_options
def predict(data: str | None, **options: Any) -> None:
    """Judge captions: write the rows of DATA, a table or a store, with p_machine and a prediction.

    \b
    Example:
      embedstore predict --text "a man riding a wave on top of a surfboard" --explain
      embedstore predict captions.csv --judge mine.judge --max-fpr 0.01 -o verdicts.csv
    """
    from judges.saved import predicting

    predicting.predict(data, **options)
