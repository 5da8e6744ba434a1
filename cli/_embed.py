"""The commands that run encoders: ``embed``, ``fetch`` and ``demo``."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

import embedstore

from ._flags import RewritingStream
from ._options import Several, column_option, on_error_option, option, reading_options, repeatable

_features = repeatable(
    "-f",
    "--feature",
    "features",
    help="A feature from docs/features.md, as in bert-mean:layer=6. Default: style, and for photos also style-and-fit.",
)


@click.command()
@click.argument("data", nargs=-1)
@option("-o", "--output", required=True, metavar="STORE", help="The store, ending in .zarr or .h5.")
@_features
@option("--images", multiple=True, metavar="DIR", help="Where the photos are. Default: beside DATA.")
@option("--human", multiple=True, metavar="[NAME=]FILE", help="A file of human captions, and its source's name.")
@repeatable("--machine", metavar="[NAME=]FILE", help="The same for a model's.")
@option("--common-images", is_flag=True, help="Keep only the images that every source covers.")
@option("--overwrite", is_flag=True, help="Let the input replace the labels and other cells of stored rows.")
@on_error_option(help="At a missing or broken photo: stop, or leave its rows out and list them in the store.")
@reading_options
@column_option("label")
@column_option("source")
@option("--machine-label", metavar="VALUE", help="For labels such as 0 and 1: the one that means machine.")
@option("--device", default="auto", help="cpu, mps, cuda:0, or several: cuda:0,cuda:1.")
@option("--precision", default="auto", help="float32, bfloat16 or float16.")
@option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@option("--normalise/--no-normalise", default=True, help="Hide case, spacing and punctuation from the models.")
@option("--dry-run", is_flag=True, help="Check everything, say what would be written, and stop.")
def embed(data: Several, output: str, features: Several, **options: Any) -> None:
    """Encode captions and photos into a store.

    DATA is a table with the columns image, caption, label and source, or those that the features need: CSV,
    TSV, xlsx, Parquet, JSON or JSON Lines. It may also be a COCO, Karpathy or Flickr file, plain lines of
    captions, a WebDataset tar, a folder of photos, or a folder or a glob of shards, and may be compressed (see
    docs/data.md). Run it again to finish an interrupted job, repair damage, or add rows or features.

    \b
    Example:
      embedstore embed pairs.csv --images photos -o stores/pairs.zarr -f contextual-disjoint
      embedstore embed --human coco=captions_val2017.json --machine blip=results.json -o stores/coco.zarr
    """
    from embedstore.store._inspection import summarise, summary_text

    with redirect_stdout(RewritingStream(sys.stdout)):  # a dry run prints its plan there
        store = embedstore.embed(data, output, features or None, **options)
    if store:
        click.echo(summary_text(summarise(store)))


@click.command()
@_features
def fetch(features: Several) -> None:
    """Download the features' models, so that `embed` needs no network.

    \b
    Example:
      HF_HOME=/shared/models embedstore fetch -f combined-vit
    """
    from embedstore.job._commands import fetch as fetch_models

    click.echo(f"Ready without network: {', '.join(fetch_models(features))}")


@click.command()
@option("-o", "--output", default="stores/demo", metavar="DIR", help="Where to work.")
def demo(output: str) -> None:
    """Run the whole path with the real models, on a small synthetic sample.

    \b
    Example:
      embedstore demo -o stores/demo
    """
    from judges.workflows._demo import run_demo

    run_demo(output)
