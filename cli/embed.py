"""``embed`` and ``fetch``."""

from typing import Any

import click

import embedstore

feature_option = click.option(
    "-f",
    "--feature",
    "features",
    multiple=True,
    help="sentencepiece, bert, bert-mean, resnet18, combined-vit, static-disjoint or contextual-disjoint, with "
    "options as in bert-mean:layer=6. Repeat for several. Default: bert-mean, and for photos resnet18.",
)


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="STORE", help="The store, ending in .zarr or .h5.")
@feature_option
@click.option("--images", multiple=True, metavar="DIR", help="Where the photos are. Default: beside DATA.")
@click.option("--device", default="auto", show_default=True, help="cpu, mps, cuda:0, or several: cuda:0,cuda:1.")
@click.option("--precision", default="auto", show_default=True, help="float32, bfloat16 or float16.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--normalise/--no-normalise", default=True, help="Hide case, spacing and punctuation (the default).")
@click.option("--encoding", help="DATA's text encoding, if it is not UTF-8.")
@click.option("--dry-run", is_flag=True, help="Check everything, say what would be written, and stop.")
def embed(data: tuple[str, ...], output: str, features: tuple[str, ...], **options: Any) -> None:
    """Encode the captions and photos of CSV files into a store.

    DATA has the columns image, caption, label and source, or those that the features need. Run it
    again to finish an interrupted job, repair damage, or add rows or features.

    \b
    Example:
      embedstore embed pairs.csv --images photos -o stores/pairs.zarr -f contextual-disjoint
    """
    from embedstore.store.summary import summarise, summary_text

    if store := embedstore.embed(data, output, features, **options):
        click.echo(summary_text(summarise(store)))


@click.command()
@feature_option
def fetch(features: tuple[str, ...]) -> None:
    """Download the features' models, so that `embed` needs no network.

    \b
    Example:
      HF_HOME=/shared/models embedstore fetch -f combined-vit
    """
    from embedstore.job.commands import fetch as fetch_models

    click.echo(f"Ready without network: {', '.join(fetch_models(features))}")
