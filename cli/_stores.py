"""The commands that work on an existing store: ``info``, ``verify``, ``repair``, ``copy`` and more."""

import json
from typing import Any

import click

import embedstore


@click.command()
@click.argument("store")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each feature's identity and provenance.")
def info(store: str, as_json: bool) -> None:
    """Show a store's rows and features, and how far a job has come.

    \b
    Example:
      embedstore info stores/pairs.zarr
    """
    from embedstore.store._inspection import summarise, summary_text

    summary = summarise(embedstore.open(store))
    click.echo(json.dumps(summary, indent=2) if as_json else summary_text(summary))


@click.command()
@click.argument("store")
@click.pass_context
def verify(context: click.Context, store: str) -> None:
    """Check every block, and name the damaged ones and their rows.

    The status is 0 if all is well, 1 for damage, and 3 for a job that is merely unfinished.

    \b
    Example:
      embedstore verify stores/pairs.zarr
    """
    verdict = embedstore.verify(store, progress=True)
    click.echo(verdict)
    if verdict.damage or verdict.unfinished:
        context.exit(1 if verdict.damage else 3)


@click.command()
@click.argument("store")
@click.pass_context
def repair(context: click.Context, store: str) -> None:
    """Restore damaged or lost files from the rest of the store, and list what is still wrong.

    It needs no model and no input. The status is 1 if damage remains, and otherwise 0.

    \b
    Example:
      embedstore repair stores/pairs.zarr
    """
    verdict = embedstore.repair(store, progress=True)
    click.echo(verdict)
    if verdict.damage:
        context.exit(1)


@click.command()
@click.argument("source")
@click.argument("destination")
@click.option("-f", "--feature", "features", multiple=True, help="Take only this feature. Repeat for several.")
@click.option("--writable", is_flag=True, help="For .h5: write the form with a folder of blocks, which can grow.")
@click.option("--table-only", is_flag=True, help="Take no feature. For .parquet, the default if there are several.")
def copy(source: str, destination: str, features: tuple[str, ...], writable: bool, table_only: bool) -> None:
    """Copy a store to .zarr or one .h5 file, or export its table and features to .parquet or .npy.

    \b
    Example:
      embedstore copy stores/pairs.zarr laptop.h5 -f contextual-disjoint@100
      embedstore copy stores/pairs.zarr vectors.parquet -f sentence -f siglip-image
    """
    from embedstore._arrays.ranges import format_size

    if features and table_only:
        raise click.UsageError("Give --feature or --table-only, and not both.")
    size = embedstore.copy(
        source, destination, features if features or table_only else None, writable=writable, progress=True
    )
    click.echo(f"Wrote {destination} ({format_size(size)}).")


@click.command("import")
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", "store", required=True, help="The store to make or add to: NAME.zarr or NAME.h5.")
@click.option("--rows", metavar="TABLE", help="For .npy: a table with a row for each vector.")
@click.option("--name", metavar="FEATURE", help="For .npy: the feature's name.  [default: the store's, or the file's]")
@click.option("--encoding", help="The text encoding of --rows, such as cp1252, if it is not UTF-8.")
def import_vectors(data: tuple[str, ...], store: str, **options: Any) -> None:
    """Put your own vectors in a store, from Parquet, Arrow, a saved Hugging Face data set or .npy.

    Each column of vectors becomes a feature. Rows that the store has already are not added again.

    \b
    Example:
      embedstore import shards/ -o stores/mine.zarr
      embedstore import vectors.npy --rows rows.csv --name clip -o stores/mine.zarr
    """
    from embedstore.store._locations import exists, store_path

    before = len(embedstore.open(store)) if exists(store_path(store)) else 0
    grown = embedstore.import_vectors(data, store, progress=True, **options)
    click.echo(
        f"Added {len(grown) - before:,} rows. {store} has {len(grown):,} rows, and the features {grown.features}."
    )


@click.command()
@click.argument("store")
@click.argument("table")
@click.option("--on", metavar="COLUMN", help="The column that tells which row is meant.  [default: row, its number]")
@click.option("--encoding", help="The table's text encoding, such as cp1252, if it is not UTF-8.")
def label(store: str, table: str, **options: Any) -> None:
    """Set some cells of a store's table from another table, such as a file from `review`.

    A blank leaves its cell alone. An unknown or repeated key is an error, and changes nothing.

    \b
    Example:
      embedstore label stores/mine.zarr corrections.csv --on id
    """
    added, changed = embedstore.label(store, table, **options)
    click.echo(f"Cells: {added:,} added, {changed:,} changed.")


@click.command()
@click.argument("store")
@click.option("-f", "--feature", required=True, help="The stored feature to delete.")
def remove(store: str, feature: str) -> None:
    """Delete a feature from a store. Its reductions stay.

    \b
    Example:
      embedstore remove stores/pairs.zarr -f combined-vit
    """
    embedstore.open(store, "r+").remove(feature)
    click.echo(f"Removed {feature}.")


def _sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise ValueError(f"'{text}' is not a list of whole numbers such as 10,50,100.") from None


@click.command()
@click.argument("store")
@click.option("-f", "--feature", required=True, help="The feature, view or join to reduce.")
@click.option("--dims", type=_sizes, default="10,50,100", show_default=True, metavar="N,...", help="Sizes to store.")
@click.option("--token-dims", type=int, help="First project each token to this width, stored as NAME@tokensN.")
@click.option("--standardize", "--standardise", is_flag=True, help="Scale each column to unit variance first.")
@click.option("--memory", default="1GB", show_default=True, help="The working memory to stay within.")
def reduce(store: str, feature: str, **options: Any) -> None:
    """Store a feature's principal components as NAME@10, NAME@50 and so on, from one fit.

    \b
    Example:
      embedstore reduce stores/pairs.zarr -f combined-vit --token-dims 20 --dims 10,50,100
    """
    click.echo("\n".join(embedstore.reduce(store, feature, **options)))
