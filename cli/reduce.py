"""``reduce``."""

from typing import Any

import click

import embedstore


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
