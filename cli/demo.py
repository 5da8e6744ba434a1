"""``demo``."""

import click


@click.command()
@click.option("-o", "--output", default="stores/demo", show_default=True, metavar="DIR", help="Where to work.")
def demo(output: str) -> None:
    """Run the whole path with the real models, on a small synthetic sample.

    \b
    Example:
      embedstore demo -o stores/demo
    """
    from judges.workflows.demo import run_demo

    run_demo(output)
