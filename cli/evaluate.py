from typing import Any

import click


@click.command()
@click.argument("store")
@click.option(
    "-f",
    "--feature",
    "features",
    multiple=True,
    metavar="FEATURE",
    help="A feature, or several joined by +. Repeatable.  [default: bert-mean, or else all that are stored]",
)
@click.option(
    "-j",
    "--judge",
    "judges",
    multiple=True,
    metavar="JUDGE",
    help="linear-svm, poly-svm, naive-bayes or dnn, with options as in linear-svm:C=10. Repeatable.  [default: all]",
)
@click.option("--pca", default="none", show_default=True, metavar="SIZES", help="Such as none,10,50,100.")
@click.option("--trials", default=5, show_default=True, help="Each holds out a quarter of the groups.")
@click.option("--seed", default=0, show_default=True, help="Decides the splits, and the judges' draws.")
@click.option("--target", default="label", show_default=True, metavar="COLUMN", help="What to predict.")
@click.option(
    "--group",
    metavar="COLUMN",
    help="Rows that share a value stay on one side of a split.  [default: image, or else the caption]",
)
@click.option("--where", multiple=True, metavar="COLUMN=VALUE,...", help="Use only these rows. Repeatable.")
@click.option("--thesis", is_flag=True, help="Unweighted classes, and standardised columns before PCA.")
@click.option("--shuffle-labels", is_flag=True, help="A control: every judge should then be at chance.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each trial's figures.")
@click.option("--predictions", metavar="FILE", help="Write every test row's score to this CSV file.")
@click.option(
    "--memory",
    default="1.5GB",
    show_default=True,
    metavar="SIZE",
    help="For all arrays together. Cells that need more are approximated, and marked.",
)
@click.option("--jobs", type=int, help="The most fits to run at once.  [default: one for each core]")
def evaluate(store: str, as_json: bool, **options: Any) -> None:
    """Train and test judges on a store's features, and print their scores.

    \b
    Example:
      embedstore evaluate stores/coco.zarr -f bert -j linear-svm -j dnn --pca none,100
    """
    import judges

    result = judges.evaluate(store, progress=True, **options)
    click.echo(result.to_json() if as_json else str(result))
