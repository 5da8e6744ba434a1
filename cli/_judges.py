"""The commands for judges: ``evaluate`` and ``train``."""

from typing import Any

import click

from ._flags import with_flags

_target = click.option(
    "--target",
    default="label",
    show_default=True,
    metavar="COLUMN",
    help="What to predict: classes, a number, or lists of labels. Rows where it is blank are left out.",
)
_positive = click.option(
    "--positive",
    metavar="CLASS",
    help="The class to be found, which false positives, average precision, and predict's --prior and --max-fpr "
    "refer to.  [default: machine, True or 1]",
)
where_option = click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Use only the rows that meet it, as in source=human,blip or 'source!=git' or 'score>0.5'. Repeatable.",
)
split_option = click.option(
    "--split",
    metavar="COLUMN",
    help="Never train on the rows that it marks val or test; or none, to ignore such a column.  "
    "[default: split, if there is one]",
)
_group = click.option(
    "--group",
    metavar="COLUMN",
    help="Rows that share a value stay on one side of a split.  [default: image, or else the caption]",
)
_memory = click.option(
    "--memory",
    default="1.5GB",
    show_default=True,
    metavar="SIZE",
    help="For all arrays together. A fit that needs more is approximated, and marked.",
)


@click.command()
@click.argument("store")
@click.option(
    "-f",
    "--feature",
    "features",
    multiple=True,
    metavar="FEATURE",
    help="A feature, or several joined by +. Repeatable.  [default: the recommended ones in the store]",
)
@click.option(
    "-j",
    "--judge",
    "judges",
    multiple=True,
    metavar="JUDGE",
    help="Such as kernel-svm, logistic, linear-svm or dnn, with options as in linear-svm:C=10; or ridge, for a number. "
    "Repeatable.  "
    "[default: those recommended for each feature]",
)
@click.option("--pca", default="none", show_default=True, metavar="SIZES", help="Such as none,10,50,100.")
@click.option(
    "--trials", type=int, help="Each holds out a quarter of the groups.  [default: 5, or 1 for a given split]"
)
@click.option("--seed", default=0, show_default=True, help="Decides the splits, and the judges' draws.")
@_target
@_positive
@_group
@where_option
@split_option
@click.option("--test", metavar="STORE", help="Train on the first store, and test on this one.")
@click.option("--leave-one-out", is_flag=True, help="Also test on each generator after training without it.")
@click.option(
    "--compare",
    nargs=2,
    multiple=True,
    metavar="CELL CELL",
    help="The first less the second, with an interval. A cell is its feature, PCA size or judge, or several, "
    "as in 'bert 100 dnn'. Repeatable.",
)
@click.option(
    "--calibrate",
    is_flag=True,
    help="Calibrate the judges that give no probabilities, or all with over two classes, to measure their error.",
)
@click.option(
    "--thesis", is_flag=True, help="Unweighted classes, standardised columns before PCA, and its four judges."
)
@click.option("--shuffle-labels", is_flag=True, help="A control: every judge should then be at chance.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each trial's figures.")
@click.option("--predictions", metavar="FILE", help="Write every test row's score to this CSV file.")
@click.option("--report", metavar="FILE", help="Write tables, charts and the worst mistakes to this HTML file.")
@click.option("--images", multiple=True, metavar="DIR", help="Where the report finds the photos. Repeatable.")
@click.option("--save", metavar="JUDGE_FILE", help="Train the best cell's judge, as train does, and save it here.")
@_memory
@click.option("--jobs", type=int, help="The most fits to run at once.  [default: one for each core]")
def evaluate(store: str, as_json: bool, **options: Any) -> None:
    """Train and test judges on a store's features, print their scores, and name the best.

    \b
    Example:
      embedstore evaluate stores/coco.zarr -f bert -j linear-svm -j dnn --pca none,100
      embedstore evaluate stores/coco.zarr --leave-one-out --report report.html --images photos
    """
    import judges

    result = judges.evaluate(store, progress=True, **options)
    click.echo(result.to_json() if as_json else with_flags(str(result)))
    if options["save"]:
        click.echo(f"Saved {options['save']}.", err=True)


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
    "in linear-svm:C=10; or ridge, for a number.  [default: the recommended one]",
)
@click.option("--pca", metavar="N", help="Reduce the feature to N components first.  [default: none]")
@_target
@_positive
@_group
@where_option
@split_option
@click.option("--seed", default=0, show_default=True, help="Decides the folds, and the judge's draws.")
@_memory
def train(store: str, output: str, **options: Any) -> None:
    """Train a judge on a store, calibrate it on held-out images, and save it as one file.

    Prints how it did on those images and, for a tree, its rules.

    \b
    Example:
      embedstore train stores/coco.zarr -o mine.judge
      embedstore train stores/coco.zarr -o rules.judge -f surface -j tree
    """
    import judges
    from judges.training._arguments import checked_output

    path = checked_output(output, [store])
    judge = judges.train(store, progress=True, **options)
    judge.save(path)
    click.echo(with_flags(str(judge)))
    click.echo(f"Saved {path}.", err=True)
