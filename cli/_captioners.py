"""The commands for caption generators: ``captioner train``, ``generate`` and ``compare``, and ``score``."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from embedstore import captioners
from embedstore._errors import InputError
from embedstore._io.extras import needing
from embedstore.captioners._settings import ARCHITECTURES, CELLS, EMBEDDINGS, Decoding, Settings

from ._options import (
    Decorator,
    Several,
    column_option,
    encoding_option,
    option,
    reading_options,
    repeatable,
    split_option,
    together,
)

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


def _field_options(defaults: object, texts: dict[str, str]) -> Iterator[Decorator]:
    """Yield an option for each field of the dataclass ``defaults`` that has a help text."""
    for name, text in texts.items():
        yield option(f"--{name.replace('_', '-')}", default=getattr(defaults, name), type=_CHOICES.get(name), help=text)


def _pop_fields(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names}


_training_options = together(*_field_options(Settings, _TRAINING))
_search_options = together(*_field_options(Decoding, _SEARCH))
_test_share = partial(option, "--test-share", help="Set aside the last photos by name, unless --split marks some.")
_architecture = partial(option, "--architecture", type=click.Choice(ARCHITECTURES))
_feature = option(
    "-f", "--feature", help="A stored image vector, or several joined by +.  [default: siglip-image, or else the first]"
)
_device = option("--device", default="auto", help="cpu, mps or cuda:0.")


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
@option("-o", "--output", required=True, metavar="MODEL", help="The model's folder.")
@_architecture(default=Settings.architecture, help="Where the image enters.")
@_feature
@_test_share(default=0.0)
@split_option
@_training_options
@option("--blind", is_flag=True, help="A control: the network is not shown the image.")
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
@option("-o", "--output", type=_PATH, metavar="FILE", help="COCO results (.json) or a table (.csv).")
@_search_options
@option("--temperature", type=float, help="Sample words, in place of the search. 1 is the model's own odds.")
@option("--seed", default=0, help="Decides the samples.")
@option("--unseen", is_flag=True, help="Leave out the photos that it was trained or validated on.")
@option("--source", metavar="NAME", help="For the table's source column.  [default: the name of MODEL]")
@option("--images", multiple=True, metavar="DIR", help="Where the photos are, if INPUT is a table.")
@encoding_option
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
@option("-o", "--output", type=_PATH, metavar="DIR", help="Keep the models and captions here, and reuse them.")
@_architecture("architectures", multiple=True, default=ARCHITECTURES, help="Repeatable.")
@option("--seeds", default=3, help="The runs of each, counting from --seed.")
@_feature
@_test_share(default=0.2)
@split_option
@option("--judge", default="shipped", metavar="JUDGE_FILE", help="Or 'none'.")
@option("--images", multiple=True, metavar="DIR", help="Where the photos are, if the judge looks at them.")
@_training_options
@_search_options
@_device
@option("--json", "as_json", is_flag=True, help="Print JSON, with each run's figures.")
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


@click.command()
@click.argument("results", nargs=-1, required=True)
@option("--references", required=True, metavar="FILE", help="Human captions: a store, or a file that embed reads.")
@option("--judge", metavar="JUDGE", help="Also give the share that passes as human: fast, shipped or a file.")
@option("--images", multiple=True, metavar="DIR", help="The photos. Also gives how well the captions fit them.")
@option(
    "--fit-model",
    metavar="NAME",
    help="The SigLIP or CLIP model for that, or 'none'. openai/clip-vit-base-patch32 gives CLIPScore.  "
    "[default: that of siglip-fit]",
)
@option("--device", default="auto", help="Where the models run.")
@option("--resamples", default=1000, help="For each interval and each test.")
@option("--seed", default=0, help="Decides the resamples.")
@repeatable("--table", metavar="FILE", help="Write the table as .csv, .md or .tex.")
@option("--per-image", metavar="FILE", help="Write each caption's scores as .csv.")
@reading_options
@column_option("reference", "The references' caption column, if it is not that of the results.")
@column_option("reference_image", "The references' image column, if it is not that of the results.")
@option("--json", "as_json", is_flag=True, help="Print JSON.")
def score(
    results: Several, references: str, table: Several, per_image: str | None, as_json: bool, **options: Any
) -> None:
    """Score captions by BLEU, ROUGE-L and CIDEr-D as the COCO evaluation does, and say what gives them away.

    Each RESULTS file has one system's captions, one for each image. Several are compared on the images that they
    share, with an interval for each figure and a paired test for each pair.

    \b
    Example:
      embedstore score results.json --references captions_val2017.json --judge shipped
      embedstore score ours.json blip.json git.json --references captions_val2017.json --table scores.tex
    """
    from embedstore.scoring._tables import table_format
    from embedstore.table._writing import write_csv
    from judges.training._arguments import checked_output
    from judges.workflows._scoring import score_files

    inputs = [*results, references, options["judge"]]
    tables = [checked_output(path, inputs, "`table`") for path in table]
    for path in tables:
        table_format(path)
    scores_file = checked_output(per_image, inputs, "`per_image`") if per_image else None
    if scores_file and (scores_file.suffix.lower() != ".csv" or scores_file.resolve() in [t.resolve() for t in tables]):
        raise InputError(f"`per_image` needs a .csv file of its own, and {per_image} is not. Choose another name.")

    comparison = score_files(results, references, **options)
    for path in tables:
        comparison.write_table(path)
    if scores_file:
        write_csv(comparison.per_image, scores_file)
    click.echo(comparison.to_json() if as_json else comparison)
