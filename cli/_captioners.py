"""The commands for caption generators: ``captioner train``, ``generate`` and ``compare``."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from embedstore import captioners
from embedstore._io.extras import needing
from embedstore.captioners._settings import ARCHITECTURES, CELLS, EMBEDDINGS, Decoding, Settings

from ._judges import split_option
from ._options import Command

_TRAINING = {
    "cell": "The recurrent layer. rnn is the plain tanh one.",
    "state_size": "The recurrent layer's width.",
    "embedding_size": "A word vector's width.",
    "embeddings": "Where word vectors start: at random, or from skip-gram, which needs gensim.",
    "min_count": "Rarer words are never written.",
    "dropout": "On word vectors and on the recurrent layer's output.",
    "word_dropout": "The share of the words read so far that training hides.",
    "image_dropout": "On the image vector.",
    "learning_rate": "AdamW's.",
    "weight_decay": "AdamW's.",
    "batch_size": "Captions in a step.",
    "epochs": "The most epochs.",
    "patience": "Stop after this many epochs without a lower validation perplexity.",
    "seed": "Decides the first weights, the batches and dropout.",
}
_SEARCH = {
    "beam": "The captions kept at each step. 1 is greedy.",
    "length_penalty": "Rank captions by log-probability over length to this power.",
    "max_words": "The longest caption.",
}
_CHOICES = {"cell": click.Choice(CELLS), "embeddings": click.Choice(EMBEDDINGS)}
_PATH = click.Path(path_type=Path)


def _field_options(defaults: object, texts: dict[str, str]) -> Callable[[Command], Command]:
    """Return a decorator that adds an option for each field of the dataclass ``defaults`` that has a help text."""

    def decorate(command: Command) -> Command:
        for name, text in reversed(texts.items()):
            flag, default = f"--{name.replace('_', '-')}", getattr(defaults, name)
            option = click.option(flag, default=default, type=_CHOICES.get(name), show_default=True, help=text)
            command = option(command)
        return command

    return decorate


def _test_share(default: float) -> Callable[[Command], Command]:
    text = "Set aside the last photos by name, unless a split column names test photos."
    return click.option("--test-share", default=default, show_default=True, help=text)


def _pop_fields(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names}


_feature = click.option(
    "-f", "--feature", help="A stored image vector, or several joined by +.  [default: siglip-image, or else the first]"
)
_device = click.option("--device", default="auto", show_default=True, help="cpu, mps or cuda:0.")


@click.group()
def captioner() -> None:
    """Train caption generators on a store's image vectors, run them, and compare them.

    \b
    Example:
      embedstore captioner train stores/coco.zarr -o models/first
      embedstore captioner generate models/first photos/ -o captions.csv
    """


@captioner.command()
@click.argument("store")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model's folder.")
@click.option(
    "--architecture",
    type=click.Choice(ARCHITECTURES),
    default=Settings.architecture,
    show_default=True,
    help="Where the image enters.",
)
@_feature
@_test_share(0.0)
@split_option
@_field_options(Settings, _TRAINING)
@click.option("--blind", is_flag=True, help="A control: the network is not shown the image.")
@_device
def train(store: str, output: str, architecture: str, blind: bool, **options: Any) -> None:
    """Train a captioner on a store's human captions. Run it again to resume.

    \b
    Example:
      embedstore captioner train stores/coco.zarr -o models/merge --architecture merge -f resnet18
    """
    settings = Settings(architecture=architecture, blind=blind, **_pop_fields(options, _TRAINING))
    model = captioners.train(store, output, settings, progress=True, **options)
    click.echo(f"{output}: {model.n_parameters:,} parameters, validation perplexity {min(model.perplexities):.2f}")


@captioner.command()
@click.argument("model")
@click.argument("photos", metavar="INPUT")
@click.option("-o", "--output", type=_PATH, metavar="FILE", help="COCO results (.json) or a table (.csv).")
@_field_options(Decoding, _SEARCH)
@click.option("--temperature", type=float, help="Sample words, in place of the search. 1 is the model's own odds.")
@click.option("--seed", default=0, show_default=True, help="Decides the samples.")
@click.option("--unseen", is_flag=True, help="Leave out the photos that it was trained or validated on.")
@click.option("--source", metavar="NAME", help="For the table's source column.  [default: the name of MODEL]")
@click.option("--images", multiple=True, metavar="DIR", help="Where the photos are, if INPUT is a table.")
@click.option("--encoding", help="The table's text encoding, such as cp1252, if it is not UTF-8.")
@_device
def generate(model: str, photos: str, output: Path | None, device: str, **options: Any) -> None:
    """Caption the photos of a store, a folder or a table, or one photo. Without -o, the table is printed.

    \b
    Example:
      embedstore captioner generate models/merge stores/coco.zarr --unseen -o results.json
    """
    with needing("embed", "A captioner"):
        from embedstore.captioners._captioner import check_results_suffix, write_results
    from embedstore.table._writing import csv_text
    from judges.training._arguments import checked_output

    decoding = Decoding(**_pop_fields(options, [*_SEARCH, "temperature", "seed"]))
    if output:
        check_results_suffix(output)
    path = checked_output(output, [photos, Path(model, "captioner.json")]) if output else None
    loaded = captioners.load(model, device=device)
    results = loaded.generate(photos, decoding, progress=True, **options)
    if path:
        write_results(results, path)
    else:
        click.echo(csv_text(results), nl=False)


@captioner.command()
@click.argument("store")
@click.option("-o", "--output", type=_PATH, metavar="DIR", help="Keep the models and captions here, and reuse them.")
@click.option(
    "--architecture",
    "architectures",
    type=click.Choice(ARCHITECTURES),
    multiple=True,
    default=ARCHITECTURES,
    help="Repeatable.  [default: all]",
)
@click.option("--seeds", default=3, show_default=True, help="The runs of each, counting from --seed.")
@_feature
@_test_share(0.2)
@split_option
@click.option("--judge", default="shipped", show_default=True, metavar="JUDGE_FILE", help="Or 'none'.")
@click.option("--images", multiple=True, metavar="DIR", help="Where the photos are, if the judge looks at them.")
@_field_options(Settings, _TRAINING)
@_field_options(Decoding, _SEARCH)
@_device
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each run's figures.")
def compare(store: str, judge: str, as_json: bool, **options: Any) -> None:
    """Train the four architectures over several seeds, and score them beside two baselines.

    \b
    Example:
      embedstore captioner compare stores/coco.zarr -f resnet18 -o runs/resnet18
    """
    from judges.workflows import _comparing as comparing

    settings, decoding = Settings(**_pop_fields(options, _TRAINING)), Decoding(**_pop_fields(options, _SEARCH))
    document = comparing.compare(store, settings, decoding, judge=None if judge == "none" else judge, **options)
    click.echo(json.dumps(document, indent=2) if as_json else comparing.format_comparison(document))
