"""The commands that work on an existing store: ``info``, ``verify``, ``copy``, ``search`` and more."""

import json
import sys
from typing import TYPE_CHECKING, Any

import click

import embedstore

from ._options import Several, encoding_option, option, repeatable, where_option

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@click.argument("store")
@option("--json", "as_json", is_flag=True, help="Print JSON, with each feature's identity and provenance.")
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
def verify(store: str) -> None:
    """Check every block, and name the damaged ones and their rows.

    The status is 0 if all is well, 1 for damage, and 3 for a job that is merely unfinished.

    \b
    Example:
      embedstore verify stores/pairs.zarr
    """
    verdict = embedstore.verify(store, progress=True)
    click.echo(verdict)
    if verdict.damage or verdict.unfinished:
        sys.exit(1 if verdict.damage else 3)


@click.command()
@click.argument("store")
def repair(store: str) -> None:
    """Restore damaged or lost files from the rest of the store, and list what is still wrong.

    It needs no model and no input. The status is 1 if damage remains, and otherwise 0.

    \b
    Example:
      embedstore repair stores/pairs.zarr
    """
    verdict = embedstore.repair(store, progress=True)
    click.echo(verdict)
    if verdict.damage:
        sys.exit(1)


@click.command()
@click.argument("source")
@click.argument("destination")
@repeatable("-f", "--feature", "features", help="Take only this feature.")
@option("--writable", is_flag=True, help="For .h5: write the form with a folder of blocks, which can grow.")
@option("--table-only", is_flag=True, help="Take no feature. For .parquet, the default if there are several.")
def copy(source: str, destination: str, features: Several, writable: bool, table_only: bool) -> None:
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
@option("-o", "--output", "store", required=True, help="The store to make or add to: NAME.zarr or NAME.h5.")
@option("--rows", metavar="TABLE", help="For .npy: a table with a row for each vector.")
@option("--name", metavar="FEATURE", help="For .npy: the feature's name.  [default: the store's, or the file's]")
@encoding_option
def import_vectors(data: Several, store: str, **options: Any) -> None:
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
    click.echo(f"Added {len(grown) - before:,} rows. {store} has {len(grown):,}, and the features {grown.features}.")


@click.command()
@click.argument("store")
@click.argument("table")
@option("--on", metavar="COLUMN", help="The column that tells which row is meant.  [default: row, its number]")
@encoding_option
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
@option("-f", "--feature", required=True, help="The stored feature to delete.")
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
@option("-f", "--feature", required=True, help="The feature, view or join to reduce.")
@option("--dims", type=_sizes, default="10,50,100", metavar="N,...", help="Sizes to store.")
@option("--token-dims", type=int, help="First project each token to this width, stored as NAME@tokensN.")
@option("--standardize", "--standardise", is_flag=True, help="Scale each column to unit variance first.")
@option("--memory", default="1GB", help="The working memory to stay within.")
def reduce(store: str, feature: str, **options: Any) -> None:
    """Store a feature's principal components as NAME@10, NAME@50 and so on, from one fit.

    \b
    Example:
      embedstore reduce stores/pairs.zarr -f combined-vit --token-dims 20 --dims 10,50,100
    """
    click.echo("\n".join(embedstore.reduce(store, feature, **options)))


@click.command()
@click.argument("store")
@option("-f", "--feature", required=True, help="The feature, view or join to search in.")
@repeatable("--text", "texts", help="A text to search with.")
@repeatable("--image", "photos", metavar="PHOTO", help="A photo to search with.")
@repeatable("--row", "rows", type=int, metavar="N", help="A row to search with, from 0.")
@option("-k", default=10, help="The number of rows for each query.")
@where_option
@option("--device", default="auto", help="Where to encode: cpu, cuda, cuda:1 or mps.")
def search(store: str, feature: str, texts: Several, photos: Several, rows: tuple[int, ...], **options: Any) -> None:
    """Print as CSV the rows that are nearest to a text, a photo or a row, by cosine similarity.

    With siglip-image a text finds photos, and with siglip-text a photo finds texts.

    \b
    Example:
      embedstore search stores/photos.zarr -f siglip-image --text "a dog on a beach" -k 5
    """
    import pandas as pd

    if bool(texts) + bool(photos) + bool(rows) != 1:
        raise click.UsageError("Give one of --text, --image and --row.")
    queries = rows or pd.DataFrame({"caption": texts} if texts else {"image": photos})
    opened, where = embedstore.open(store), options.pop("where") or None
    _print_with_cells(embedstore.search(opened, feature, queries, where=where, **options), opened)


@click.command()
@click.argument("store")
@option("-f", "--feature", required=True, help="The feature, view or join to compare.")
@option("--threshold", type=float, help="The cosine from which rows are twins.  [default: 0.95 for photos, or 0.98]")
@option("--across", metavar="COLUMN", help="Print only the clusters whose rows differ in this column.")
@option("--save", metavar="COLUMN", help="Store every row's cluster in this column, for --group.")
@option("--overwrite", is_flag=True, help="Let --save replace a column.")
@option("--memory", default="1GB", help="The room for vectors.")
def duplicates(store: str, feature: str, **options: Any) -> None:
    """Print as CSV the clusters of near-copies, or those that leak from one split to another.

    \b
    Example:
      embedstore duplicates stores/photos.zarr -f resnet18 --across split
      embedstore duplicates stores/photos.zarr -f resnet18 --save cluster
    """
    found, across = embedstore.duplicates(store, feature, progress=True, **options), options["across"]
    opened = embedstore.open(store)
    _print_with_cells(found, opened, across)
    spanning = f" that span several values of '{across}'" if across else ""
    n_clusters = found["cluster"].nunique()
    clusters = f"{n_clusters:,} cluster{'s' * (n_clusters != 1)}"
    click.echo(f"{len(found):,} of {len(opened):,} rows are in {clusters} of near-copies{spanning}.", err=True)


def _print_with_cells(found: "pd.DataFrame", store: "embedstore.Store", across: str | None = None) -> None:
    """Print a result beside its rows' images, captions and column ``across``, or all columns if it has no such."""
    from embedstore.table._writing import csv_text

    others = [name for name in store.columns() if name not in found]
    shown = [name for name in others if name in ("image", "caption")] or others
    shown += [across] if across in others and across not in shown else []
    table = found.join(store.read_columns(shown), on="row") if shown else found
    click.echo(csv_text(table.round({"similarity": 4})), nl=False)
