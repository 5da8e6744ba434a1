"""The commands for judges: ``evaluate``, ``train``, ``review`` and ``export``."""

import os
from typing import Any

import click

from ._flags import with_flags
from ._options import Several, option, reading_options, repeatable, split_option, where_option

_JUDGES = (
    "kernel-svm, logistic, linear-svm, poly-svm, naive-bayes, dnn, tree, forest or boosting, with options as "
    "in linear-svm:C=10; or ridge, for a number."
)
_target = option(
    "--target",
    default="label",
    metavar="COLUMN",
    help="What to predict: classes, a number, or lists of labels. Rows where it is blank are left out.",
)
_positive = option(
    "--positive",
    metavar="CLASS",
    help="The class to be found, which false positives, average precision, and predict's --prior and --max-fpr "
    "refer to.  [default: machine, True or 1]",
)
_group = option(
    "--group",
    metavar="COLUMN",
    help="Rows that share a value stay on one side of a split.  [default: image, or else the caption]",
)
_memory = option("--memory", default="1.5GB", help="For all arrays. A fit that needs more is approximated, and marked.")


@click.command()
@click.argument("store")
@repeatable("-f", "--feature", "features", help="A feature, or several joined by +. Default: the recommended ones.")
@repeatable("-j", "--judge", "judges", help=f"{_JUDGES} Default: those recommended for each feature.")
@option("--pca", default="none", metavar="SIZES", help="Such as none,10,50,100.")
@option("--trials", type=int, help="Each holds out a quarter of the groups.  [default: 5, or 1 for a given split]")
@option("--seed", default=0, help="Decides the splits, and the judges' draws.")
@_target
@_positive
@_group
@where_option
@split_option
@option("--test", metavar="STORE", help="Train on the first store, and test on this one.")
@option("--leave-one-out", is_flag=True, help="Also test on each generator after training without it.")
@repeatable(
    "--compare",
    nargs=2,
    metavar="CELL CELL",
    help="The first less the second, with an interval. A cell is its feature, PCA size or judge, or several, "
    "as in 'bert 100 dnn'.",
)
@option(
    "--calibrate",
    is_flag=True,
    help="Calibrate the judges that give no probabilities, or all with over two classes, to measure their error.",
)
@option("--thesis", is_flag=True, help="Unweighted classes, standardised columns before PCA, and its four judges.")
@option("--shuffle-labels", is_flag=True, help="A control: every judge should then be at chance.")
@option("--json", "as_json", is_flag=True, help="Print JSON, with each trial's figures.")
@option("--predictions", metavar="FILE", help="Write every test row's score to this CSV file.")
@option("--report", metavar="FILE", help="Write tables, charts and the worst mistakes to this HTML file.")
@repeatable("--images", metavar="DIR", help="Where the report finds the photos.")
@option("--save", metavar="JUDGE_FILE", help="Train the best cell's judge, as train does, and save it here.")
@_memory
@option("--jobs", type=int, help="The most fits to run at once.  [default: one for each core]")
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
@option("-o", "--output", required=True, metavar="JUDGE_FILE", help="Where to save the judge.")
@option("-f", "--feature", help="A feature, or several joined by +.  [default: the recommended one]")
@option("-j", "--judge", help=f"{_JUDGES}  [default: the recommended one]")
@option("--pca", metavar="N", help="Reduce the feature to N components first.  [default: none]")
@_target
@_positive
@_group
@where_option
@split_option
@option("--seed", default=0, help="Decides the folds, and the judge's draws.")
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


@click.command()
@click.argument("store")
@option("-f", "--feature", help="The feature to judge the rows by.  [default: the recommended one]")
@option("--target", required=True, metavar="COLUMN", help="The classes. With --next, it need not exist yet.")
@option("--next", type=int, metavar="N", help="List the N unlabelled rows that would teach most.")
@option("--wrong", type=int, metavar="N", help="List the N rows whose label is likeliest to be wrong.")
@option("--classes", metavar="A,B,...", help="The classes to offer. `sentence` and SigLIP suggest one by its name.")
@where_option
@split_option
@option("-o", "--output", metavar="FILE.csv", help="Write the rows here.  [default: standard output]")
@option("--page", metavar="FILE.html", help="Write a page on which to pick their classes, and save that CSV.")
@repeatable("--images", metavar="DIR", help="Where the page finds the photos.")
@option("--seed", default=0, help="Decides the clusters and the folds.")
@option("--device", default="auto", help="Where to encode the names of the classes.")
def review(store: str, **options: Any) -> None:
    """List the rows to label next, or the labels to check, each with a suggestion.

    Fill in or correct the target's column, in a spreadsheet or on the page, and give the file to `label`.

    \b
    Example:
      embedstore review mine.zarr --target topic --next 50 --classes food,sport -o next.csv
      embedstore review mine.zarr --target topic --wrong 50 --page check.html --images photos
    """
    import judges
    from embedstore.table._writing import csv_text

    found = judges.review(store, **options)
    if written := [options[name] for name in ("output", "page") if options[name]]:
        click.echo(f"Wrote {len(found):,} rows to {' and '.join(written)}.", err=True)
    else:
        click.echo(csv_text(found), nl=False)


@click.command()
@click.argument("judge")
@click.argument("data", nargs=-1)
@option("-o", "--output", required=True, metavar="FILE", help="The judge file to write.")
@option("--int8", is_flag=True, help="Round the weights to 8 bits: a smaller file, but less exact. Needs DATA.")
@repeatable("--images", metavar="DIR", help="Where the photos of DATA are.")
@reading_options
def export(judge: str, data: Several, output: str, int8: bool, images: Several, **reading: Any) -> None:
    """Write a judge with its encoders inside, so that it runs without torch, transformers or a network.

    DATA is tables of your own rows, on which the new judge's verdicts are compared with those of JUDGE.

    \b
    Example:
      embedstore export mine.judge -o portable.judge
      embedstore export mine.judge captions.csv --int8 -o small.judge
    """
    import numpy as np

    import judges
    from embedstore._arrays.ranges import format_size
    from embedstore.table._inputs import Inputs
    from judges.training._arguments import checked_output

    if int8 and not data:
        raise click.UsageError("--int8 changes some verdicts. To count them, give a table of your rows after JUDGE.")
    checked_output(output, [judge, *data], "`output`")
    original, rows = judges.load(judge), Inputs(data, check_labels=False, **reading).table() if data else None
    before = original.predict(rows, images) if rows else None
    original.export(output, int8=int8)
    click.echo(f"Wrote {output} ({format_size(os.path.getsize(output))}).")
    if before is not None:
        after = judges.load(output).predict(rows, images)
        if len(original.classes_):
            click.echo(f"It changed {(before != after).sum():,} of {len(before):,} verdicts.")
        else:
            click.echo(f"It changed the {len(before):,} predictions by at most {np.nanmax(abs(before - after)):.3g}.")
