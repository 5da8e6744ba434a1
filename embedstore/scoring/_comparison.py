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
from ..photos._photos import Folders, image_folders
from . import _tables as tables
from ._files import Captions, Matched, match
from ._giveaways import find_giveaways
from ._metrics import Metric, caption_metrics, mean_of
from ._photo_fit import photo_fit
from ._resampling import Resampled, holm, interval, p_value, resample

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
    metrics: Mapping[str, Callable[[pd.DataFrame], ArrayLike]] | None = None,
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
    matched = match(inputs, references, columns, encoding)
    comparison = SystemComparison(names, matched, resamples, seed)
    if fit_model != "none" and (fit_model or image_folders(images)):
        comparison.add_metric(*photo_fit(matched.rows, images, fit_model, device))
    for key, scorer in (metrics or {}).items():
        comparison.add_metric(key, scorer(matched.rows.copy()))
    return comparison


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

    def __init__(self, names: list[str], matched: Matched, resamples: int, seed: int) -> None:
        self.names, self.matched = names, matched
        self._resamples = whole_number("`resamples`", resamples, _FEWEST_RESAMPLES)
        self._seed = whole_number("`seed`", seed, 0)
        self._metrics: dict[tuple[str, str], Metric] = {}  # by system and key
        self.legend: list[str] = []  # lines for under the table
        self.details: dict[str, dict[str, Any]] = {}  # each system's figures that are not metrics
        for name, captions in zip(names, matched.results, strict=True):
            metrics = caption_metrics(captions, matched.references)
            self._metrics |= {(name, key): metric for key, metric in metrics.items()}
            if n_blank := sum(not caption.strip() for caption in captions):
                self.legend.append(f"Blank results in {name}, which match nothing: {n_blank:,}.")
        self.metric_keys = list(metrics)

    def add_metric(self, key: str, scores: ArrayLike, *legend: str) -> None:
        """Add the mean of ``scores``, one for each of ``matched.rows``. Call it before any figure is read."""
        if key in (*_OTHER_KEYS, *self.metric_keys):
            raise InputError(f"The name '{key}' is taken. Give that one of `metrics` another.")
        scores, n_rows = np.asarray(scores, float), len(self.matched.rows)
        if scores.shape != (n_rows,) or np.isinf(scores).any():
            fault = f"'{key}' returned an array of the shape {scores.shape} for {n_rows:,} rows"
            raise InputError(f"{fault}. Make each of `metrics` return one finite number, or NaN, for each row.")
        for name, own in zip(self.names, np.split(scores, len(self.names)), strict=True):
            self._metrics[name, key] = mean_of(own)
        self.metric_keys.append(key)
        self.legend += legend

    @cached_property
    def systems(self) -> dict[str, dict[str, Any]]:
        """A dict of figures for each system's name.

        It has ``n_images``; each metric; their 95% ``intervals``; ``n_left_out``, the number of the system's results
        for images that another lacks; and its ``giveaways`` against the references.
        """
        names, matched = self.names, self.matched
        captions, numbers = [*chain(*matched.results, *matched.references)], np.arange(len(matched.images))
        images = np.concatenate([*[numbers] * len(names), np.repeat(numbers, [*map(len, matched.references)])])
        *own, people = np.split(np.arange(len(captions)), len(numbers) * np.arange(1, len(names) + 1))
        giveaways = find_giveaways(captions, images, people, dict(zip(names, own, strict=True)), self._seed)
        return {
            name: {
                **self._values(name),
                "intervals": {key: interval(self._resampled[name, key].draws) for key in self.metric_keys},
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
        for pair, key in product(combinations(self.names, 2), self.metric_keys):
            a, b = (self._resampled[name, key] for name in pair)
            gap = {"difference": _defined(a.metric.value() - b.metric.value()), "interval": interval(a.draws - b.draws)}
            comparisons.append({"systems": list(pair), "metric": key, **gap, "p_value": p_value(a, b)})
        for key in self.metric_keys:
            family = [each for each in comparisons if each["metric"] == key]
            for each, adjusted in zip(family, holm([each["p_value"] for each in family]), strict=True):
                each["p_holm"] = adjusted
        return comparisons

    @cached_property
    def per_image(self) -> pd.DataFrame:
        """A DataFrame with a row for each system and image: ``system``, ``image``, ``caption`` and each metric.

        BLEU is that of the one caption, so its mean is not the system's BLEU.
        """
        table = pd.DataFrame({"system": np.repeat(self.names, len(self.matched.images))}).join(self.matched.rows)
        for key in self.metric_keys:
            table[key] = np.concatenate([self._metrics[name, key].per_image() for name in self.names])
        return table

    @cached_property
    def notes(self) -> list[str]:
        """Sentences that belong beside the scores: what was scored and how, and any reason to doubt the tests."""
        names, matched = self.names, self.matched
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
        text = tables.table_format(locate(path))(self)
        check_writable(path, "`path`")
        with whole_file(path) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace", newline="")

    def to_json(self) -> str:
        """Return ``systems`` and ``comparisons`` as JSON. For one system, return only what :func:`score` would."""
        if len(self.names) == 1:
            return json.dumps(self._values(self.names[0]), indent=2)
        return json.dumps({"systems": self.systems, "comparisons": self.comparisons}, indent=2)

    def __repr__(self) -> str:
        return tables.as_text(self)

    def _values(self, name: str) -> dict[str, Any]:
        values = {key: _defined(self._metrics[name, key].value()) for key in self.metric_keys}
        return {"n_images": len(self.matched.images), **values, **self.details.get(name, {})}

    @cached_property
    def _resampled(self) -> dict[tuple[str, str], Resampled]:
        return resample(self._metrics, self._resamples, self._seed)


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else value
