"""Comparing captioning systems on the images that they share: intervals, paired tests, and what gives each away."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain, combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays.ranges import whole_number
from .._errors import InputError
from .._io.atomic import check_writable, whole_file
from .._io.urls import locate
from ..photos._photos import Folders
from . import _tables as tables
from ._files import Captions, Matched, match
from ._giveaways import find_giveaways
from ._metrics import Metric, caption_metrics, mean_of
from ._photo_fit import PhotoFit, photo_fit
from ._resampling import Resampled, holm, interval, p_value, resample
from ._treebank import split_characters

Scorers = Mapping[str, Callable[[pd.DataFrame], ArrayLike]]
_FEWEST_RESAMPLES = 40  # so that one lies beyond each end of an interval
_FEW_IMAGES = 50
_OTHER_KEYS = ("system", "image", "caption", "n_images", "n_left_out", "intervals", "giveaways")


def compare_systems(
    results: Sequence[str | os.PathLike[str]] | Mapping[str, Captions],
    references: Captions,
    *,
    images: Folders = None,
    fit_model: str | None = None,
    device: str = "auto",
    metrics: Scorers | None = None,
    resamples: int = 1000,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> "SystemComparison":
    """Score captioning systems on the images that they share, with intervals and a paired test for each pair.

    Parameters
    ----------
    results : list of paths, or dict
        A file for each system, which is named after it. Or a dict from each system's name to anything that
        :func:`score` takes.
    references : path, Store, DataFrame or mapping
        Human captions, as for :func:`score`.
    images : path or list of paths, optional
        The folders of the photos. They add the metric ``photo_fit``, which needs torch.
    fit_model : str, optional
        A SigLIP or CLIP model for that metric. ``"openai/clip-vit-base-patch32"`` gives ``clipscore`` in its place.
    device : str, default "auto"
        Where that model runs.
    metrics : dict of str to callable, optional
        Further metrics by name. Each function gets a DataFrame of ``image`` and ``caption``, and returns a score for
        each row, or NaN for none. A system's figure is the mean of its scores.
    resamples : int, default 1000
        The number of resamples behind each interval and each test.
    seed : int, default 0
        Decides the resamples.
    columns, encoding
        As in :func:`read_table`. In ``columns``, the keys ``reference`` and ``reference_image`` name the caption and
        the image of the references alone.

    Returns
    -------
    SystemComparison

    Examples
    --------
    >>> references = {n: [f"a dog with {n} spots runs"] for n in range(60)}
    >>> counts = {n: f"a dog with {n} spots" for n in range(60)}
    >>> guesses = {n: "a dog with many spots" for n in range(55)}
    >>> comparison = compare_systems({"counts": counts, "guesses": guesses}, references)
    >>> comparison.systems["counts"]["n_images"], comparison.systems["counts"]["n_left_out"]
    (55, 5)
    >>> [(each["difference"] > 0, each["p_value"] < 0.01) for each in comparison.comparisons][-1]
    (True, True)
    """
    results = [results] if isinstance(results, str | os.PathLike) else results
    names, inputs = system_names(results), list(results.values() if isinstance(results, Mapping) else results)
    fit = photo_fit(images, fit_model, device)
    return SystemComparison(names, match(inputs, references, columns, encoding), metrics or {}, resamples, seed, fit)


def system_names(results: Sequence[str | os.PathLike[str]] | Mapping[str, Captions]) -> list[str]:
    """Return a mapping's keys, or the files' stems. Files with one stem get as much of their path as differs."""
    if isinstance(results, Mapping) and results:
        return [*map(str, results)]
    if not len(results) or not all(isinstance(each, str | os.PathLike) for each in results):
        raise InputError("`results` takes a list of files, or a dict from each system's name to its captions.")
    paths, names = [Path(os.path.abspath(each)) for each in results], []
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"{path} is given twice. Name each system's results once.")
        alike = [other for other in paths if other.stem == path.stem]
        tails = [other.relative_to(os.path.commonpath([each.parent for each in alike])) for other in alike]
        own = tails[alike.index(path)]
        only_suffix_differs = sum(tail.parent == own.parent for tail in tails) > 1
        names.append((own if only_suffix_differs else own.parent / own.stem).as_posix())
    return names


class SystemComparison:
    """The scores of captioning systems on the same images, as :func:`compare_systems` returns them.

    ``print`` shows them as tables.

    Examples
    --------
    >>> references = {1: ["A dog runs."], 2: ["Two cats play."]}
    >>> comparison = compare_systems({"ours": {1: "a dog runs", 2: "two cats sleep"}}, references)
    >>> comparison.per_image["bleu_1"].round(2).tolist()
    [1.0, 0.67]
    >>> comparison.write_table("scores.tex")
    """

    def __init__(
        self, names: list[str], matched: Matched, scorers: Scorers, resamples: int, seed: int, fit: PhotoFit | None
    ) -> None:
        self._names, self._matched = names, matched
        self._resamples = whole_number("`resamples`", resamples, _FEWEST_RESAMPLES)
        self._seed = whole_number("`seed`", seed, 0)
        self._metrics = _measure(names, matched, {**({fit.name: fit.scores} if fit else {}), **scorers})
        self._keys = [key for name, key in self._metrics if name == names[0]]
        self._definitions = [fit.legend] if fit else []
        for name, captions in zip(names, matched.results, strict=True):
            if n_blank := sum(not caption.strip() for caption in captions):
                self._definitions.append(f"Blank results in {name}, which match nothing: {n_blank:,}.")
        self._details: dict[str, Mapping[str, Any]] = {}

    @cached_property
    def systems(self) -> dict[str, dict[str, Any]]:
        """A dict of figures for each system's name.

        It has ``n_images``; each metric; their 95% ``intervals``; ``n_left_out``, the number of the system's results
        for images that another lacks; and its ``giveaways`` against the references.
        """
        names, matched = self._names, self._matched
        captions, numbers = [*chain(*matched.results, *matched.references)], np.arange(len(matched.images))
        if matched.by_character:
            captions = [split_characters(caption) for caption in captions]
        images = np.concatenate([*[numbers] * len(names), np.repeat(numbers, [*map(len, matched.references)])])
        *own, people = np.split(np.arange(len(captions)), len(numbers) * np.arange(1, len(names) + 1))
        giveaways = find_giveaways(captions, images, people, dict(zip(names, own, strict=True)), self._seed)
        return {
            name: {
                **self._values(name),
                "intervals": {key: interval(self._resampled[name, key].draws) for key in self._keys},
                "n_left_out": n_left_out,
                "giveaways": giveaways[name],
            }
            for name, n_left_out in zip(names, matched.n_left_out, strict=True)
        }

    @cached_property
    def comparisons(self) -> list[dict[str, Any]]:
        """A list with a dict for each pair of ``systems`` and each ``metric``.

        It has the ``difference`` of the first minus the second, its 95% ``interval``, its ``p_value``, and ``p_holm``,
        which is that adjusted for the number of pairs.
        """
        comparisons: list[dict[str, Any]] = []
        for pair, key in product(combinations(self._names, 2), self._keys):
            a, b = (self._resampled[name, key] for name in pair)
            gap = {"difference": _defined(a.metric.value() - b.metric.value()), "interval": interval(a.draws - b.draws)}
            comparisons.append({"systems": list(pair), "metric": key, **gap, "p_value": p_value(a, b)})
        for key in self._keys:
            family = [each for each in comparisons if each["metric"] == key]
            for each, adjusted in zip(family, holm([each["p_value"] for each in family]), strict=True):
                each["p_holm"] = adjusted
        return comparisons

    @cached_property
    def per_image(self) -> pd.DataFrame:
        """A DataFrame with a row for each system and image: ``system``, ``image``, ``caption`` and each metric.

        BLEU is that of the one caption, so its mean is not the system's BLEU.
        """
        scores = {key: [self._metrics[name, key].per_image() for name in self._names] for key in self._keys}
        systems = pd.DataFrame({"system": np.repeat(self._names, len(self._matched.images))})
        return systems.join(self._matched.rows).assign(**{key: np.concatenate(each) for key, each in scores.items()})

    @cached_property
    def notes(self) -> list[str]:
        """Sentences that belong beside the scores: what was scored and how, and any reason to doubt the tests."""
        names, matched = self._names, self._matched
        n_images, n_pairs = len(matched.images), len(names) * (len(names) - 1) // 2
        notes = [f"Images scored: {n_images:,}."]
        if n_pairs:
            each = ", ".join(f"{n:,} in {name}" for name, n in zip(names, matched.n_left_out, strict=True) if n)
            left_out = f"{matched.n_unshared:,} ({each})" if each else 0
            notes[0] += f" Left out, as not every system has them: {left_out}."
        notes.append(f"In brackets are 95% intervals, from {self._resamples:,} resamples of the images.")
        if n_images < _FEW_IMAGES:
            notes.append("With so few images, the intervals are too narrow.")
        if n_pairs / (self._resamples + 1) >= tables.LEVEL:
            notes.append(f"These are too few resamples to mark any of {n_pairs:,} pairs: use {100 * n_pairs:,}.")
        return notes

    def write_table(self, path: str | os.PathLike[str]) -> None:
        """Write the scores and their intervals for a spreadsheet or a paper.

        Parameters
        ----------
        path : path
            It ends in ``.csv``, ``.md`` or ``.tex``. Markdown and LaTeX also have the paired tests and the notes.
        """
        text = tables.table_format(locate(path))(self._scores())
        check_writable(path, "`path`")
        with whole_file(path) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace", newline="")

    def to_json(self) -> str:
        """Return ``systems`` and ``comparisons`` as JSON. For one system, return only what :func:`score` would."""
        if len(self._names) == 1:
            return json.dumps(self._values(self._names[0]), indent=2)
        return json.dumps({"systems": self.systems, "comparisons": self.comparisons}, indent=2)

    def __repr__(self) -> str:
        return tables.as_text(self._scores())

    def annotate(self, name: str, details: Mapping[str, Any], lines: list[str]) -> None:
        """Add to a system's figures, and to the lines under the table. Call it before ``systems`` is read."""
        self._details[name] = details
        self._definitions += lines

    def _scores(self) -> tables.Scores:
        return tables.Scores(self.systems, self.comparisons, self._keys, self.notes, self._definitions)

    def _values(self, name: str) -> dict[str, Any]:
        values = {key: _defined(self._metrics[name, key].value()) for key in self._keys}
        return {"n_images": len(self._matched.images), **values, **self._details.get(name, {})}

    @cached_property
    def _resampled(self) -> dict[tuple[str, str], Resampled]:
        return resample(self._metrics, self._resamples, self._seed)


def _measure(names: list[str], matched: Matched, scorers: Scorers) -> dict[tuple[str, str], Metric]:
    """Return the metrics by system and key. A scorer is called once, on the captions of all systems."""
    metrics = {
        (name, key): metric
        for name, captions in zip(names, matched.results, strict=True)
        for key, metric in caption_metrics(captions, matched.references, matched.by_character).items()
    }
    for key, scorer in scorers.items():
        if key in _OTHER_KEYS or (names[0], key) in metrics:
            raise InputError(f"The name '{key}' is taken. Give that one of `metrics` another.")
        scores = np.asarray(scorer(rows := matched.rows), float)
        if scores.shape != (len(rows),) or np.isinf(scores).any():
            fault = f"'{key}' returned an array of the shape {scores.shape} for {len(rows):,} rows"
            raise InputError(f"{fault}. Make each of `metrics` return one finite number, or NaN, for each row.")
        for name, own in zip(names, np.split(scores, len(names)), strict=True):
            metrics[name, key] = mean_of(own)
    return metrics


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else value
