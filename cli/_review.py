"""The command ``review``, which says which rows a person should look at."""

from typing import Any

import click

from ._judges import where_option


@click.command()
@click.argument("store")
@click.option("-f", "--feature", help="The feature to judge the rows by.  [default: the recommended one]")
@click.option("--target", required=True, metavar="COLUMN", help="The classes. With --next, it need not exist yet.")
@click.option("--next", type=int, metavar="N", help="List the N unlabelled rows that would teach most.")
@click.option("--wrong", type=int, metavar="N", help="List the N rows whose label is likeliest to be wrong.")
@click.option(
    "--classes", metavar="A,B,...", help="The classes to offer. `sentence` and SigLIP suggest one from the names alone."
)
@where_option
@click.option("-o", "--output", metavar="FILE.csv", help="Write the rows here.  [default: standard output]")
@click.option("--page", metavar="FILE.html", help="Write a page on which to pick their classes, and save that CSV.")
@click.option("--images", multiple=True, metavar="DIR", help="Where the page finds the photos. Repeatable.")
@click.option("--seed", default=0, show_default=True, help="Decides the clusters and the folds.")
@click.option("--device", default="auto", show_default=True, help="Where to encode the names of the classes.")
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
