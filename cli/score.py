"""``score``."""

import json

import click

from .table_options import reading_options


@click.command()
@click.argument("results")
@click.option(
    "--references", required=True, metavar="FILE", help="Human captions: a store, or a file that embed reads."
)
@click.option("--judge", metavar="JUDGE_FILE", help="Also give the share that passes as human. 'shipped' is ours.")
@click.option("--images", multiple=True, metavar="DIR", help="Where the photos are, if the judge looks at them.")
@click.option("--device", default="auto", show_default=True, help="Where the judge's encoders run.")
@reading_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def score(
    results: str,
    references: str,
    judge: str | None,
    images: tuple[str, ...],
    device: str,
    columns: dict[str, str],
    encoding: str | None,
    as_json: bool,
) -> None:
    """Score one caption for each image: BLEU-1 to 4, ROUGE-L and CIDEr-D, as the COCO evaluation does.

    \b
    Example:
      embedstore score results.json --references captions_val2017.json --judge shipped
    """
    from judges.workflows.scoring import format_scores, score_files

    scores = score_files(results, references, judge, images, device, columns, encoding)
    click.echo(json.dumps(scores, indent=2) if as_json else format_scores(scores))
