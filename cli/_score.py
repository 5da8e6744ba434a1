"""The command ``score``, which scores and compares the captions that systems wrote."""

from typing import Any

import click

from embedstore._errors import InputError

from ._options import column_option, reading_options

_PATH = click.Path()


@click.command()
@click.argument("results", nargs=-1, required=True)
@click.option(
    "--references", required=True, metavar="FILE", help="Human captions: a store, or a file that embed reads."
)
@click.option("--judge", metavar="JUDGE", help="Also give the share that passes as human: fast, shipped or a file.")
@click.option("--images", multiple=True, metavar="DIR", help="The photos. Also gives how well the captions fit them.")
@click.option(
    "--fit-model",
    metavar="NAME",
    help="The SigLIP or CLIP model for that, or 'none'. openai/clip-vit-base-patch32 gives CLIPScore.  "
    "[default: that of siglip-fit]",
)
@click.option("--device", default="auto", show_default=True, help="Where the models run.")
@click.option("--resamples", default=1000, show_default=True, help="For each interval and each test.")
@click.option("--seed", default=0, show_default=True, help="Decides the resamples.")
@click.option(
    "--table", multiple=True, type=_PATH, metavar="FILE", help="Write the table as .csv, .md or .tex. Repeatable."
)
@click.option("--per-image", type=_PATH, metavar="FILE", help="Write each caption's scores as .csv.")
@reading_options
@column_option("reference", "The references' caption column, if it is not that of the results.")
@column_option("reference_image", "The references' image column, if it is not that of the results.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def score(
    results: tuple[str, ...],
    references: str,
    table: tuple[str, ...],
    per_image: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Score captions by BLEU, ROUGE-L and CIDEr-D as the COCO evaluation does, and say what gives them away.

    Each RESULTS file has one system's captions, one for each image. Several are compared on the images that they
    share, with an interval for each figure and a paired test for each pair.

    \b
    Example:
      embedstore score results.json --references captions_val2017.json --judge shipped
      embedstore score ours.json blip.json git.json --references captions_val2017.json --table scores.tex
    """
    from embedstore.scoring._tables import table_format
    from embedstore.table._writing import write_csv
    from judges.training._arguments import checked_output
    from judges.workflows._scoring import score_files

    inputs = [*results, references, options["judge"]]
    tables = [checked_output(path, inputs, "`table`") for path in table]
    for path in tables:
        table_format(path)
    scores_file = checked_output(per_image, inputs, "`per_image`") if per_image else None
    if scores_file and (scores_file.suffix.lower() != ".csv" or scores_file.resolve() in [t.resolve() for t in tables]):
        raise InputError(f"`per_image` needs a .csv file of its own, and {per_image} is not. Choose another name.")

    comparison = score_files(results, references, **options)
    for path in tables:
        comparison.write_table(path)
    if scores_file:
        write_csv(comparison.per_image, scores_file)
    click.echo(comparison.to_json() if as_json else comparison)
