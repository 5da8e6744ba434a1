"""The commands that find rows which are alike: ``search`` and ``duplicates``."""

from typing import TYPE_CHECKING, Any

import click

import embedstore

from ._judges import where_option

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@click.argument("store")
@click.option("-f", "--feature", required=True, help="The feature, view or join to search in.")
@click.option("--text", "texts", multiple=True, help="A text to search with. Repeatable.")
@click.option("--image", "photos", multiple=True, metavar="PHOTO", help="A photo to search with. Repeatable.")
@click.option("--row", "rows", multiple=True, type=int, metavar="N", help="A row to search with, from 0. Repeatable.")
@click.option("-k", default=10, show_default=True, help="The number of rows for each query.")
@where_option
@click.option("--device", default="auto", show_default=True, help="Where to encode: cpu, cuda, cuda:1 or mps.")
def search(
    store: str, feature: str, texts: tuple[str, ...], photos: tuple[str, ...], rows: tuple[int, ...], **options: Any
) -> None:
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
    _print_with_cells(embedstore.search(opened, feature, queries, where=where, **options), opened, [])


@click.command()
@click.argument("store")
@click.option("-f", "--feature", required=True, help="The feature, view or join to compare.")
@click.option("--threshold", default=0.98, show_default=True, help="The cosine similarity from which rows are twins.")
@click.option("--across", metavar="COLUMN", help="Print only the clusters whose rows differ in this column.")
@click.option("--save", metavar="COLUMN", help="Store every row's cluster in this column, for --group.")
@click.option("--overwrite", is_flag=True, help="Let --save replace a column.")
@click.option("--memory", default="1GB", show_default=True, help="The room for vectors.")
def duplicates(store: str, feature: str, **options: Any) -> None:
    """Print as CSV the clusters of near-copies, or those that leak from one split to another.

    \b
    Example:
      embedstore duplicates stores/photos.zarr -f resnet18 --across split
      embedstore duplicates stores/photos.zarr -f resnet18 --save cluster
    """
    found, across = embedstore.duplicates(store, feature, progress=True, **options), options["across"]
    opened = embedstore.open(store)
    _print_with_cells(found, opened, [across] if across else [])
    spanning = f" that span several values of '{across}'" if across else ""
    n_clusters = found["cluster"].nunique()
    clusters = f"{n_clusters:,} cluster{'s' * (n_clusters != 1)}"
    click.echo(f"{len(found):,} of {len(opened):,} rows are in {clusters} of near-copies{spanning}.", err=True)


def _print_with_cells(found: "pd.DataFrame", store: "embedstore.Store", columns: list[str]) -> None:
    """Print a result beside its rows' images, captions and these columns, or all columns if it has none of those."""
    import pandas as pd

    from embedstore.table._writing import csv_text

    others = [name for name in store.columns() if name not in found]
    shown = [name for name in others if name in ("image", "caption")] or others
    cells, start = [], 0
    for part in (
        store.row_batches(list(dict.fromkeys([*shown, *(name for name in columns if name in others)]))) if shown else ()
    ):
        rows = found["row"][found["row"].between(start, start + len(part) - 1)]
        cells.append(part.take(rows.to_numpy() - start).to_pandas().set_axis(rows.index))
        start += len(part)
    table = found.join(pd.concat(cells)) if cells else found
    click.echo(csv_text(table.round({"similarity": 4})), nl=False)
