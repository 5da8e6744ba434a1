"""The projection of a ``NAME@tokensN`` feature, which is fitted on a sample of tokens before the job starts."""

from dataclasses import replace

import numpy as np

from ..encoders._interface import Model
from ._batches import Stopwatch, encoded_batches
from ._engines import Engine
from ._plan import Plan
from ._waves import FIRST_WAVE_ROWS, Stream, with_feature
from ._work import Output, Work

_SAMPLE_TOKENS = 1 << 17


def fit_projections(plan: Plan, engine: Engine) -> None:
    """Give each new ``NAME@tokensN`` its projection. A stored one came with its own."""
    for task in plan.tasks:
        for name, target in task.stream.targets.items():
            if "token dimensions" in target.feature.identity and target.feature.projection is None:
                projection = engine.call(_fit, _sample(task.stream, name))
                target.feature = replace(target.feature, projection=projection)
                task.first = with_feature(task.first, name, target.feature)


def _sample(stream: Stream, name: str) -> Work:
    """Items from all over the table, and of all lengths, since a table is often sorted by source."""
    encoder, target, n_rows = stream.encoder, stream.targets[name], len(stream.numbers)
    distinct = stream.source.distinct(encoder, stream.columns, _spread(n_rows, FIRST_WAVE_ROWS))
    output = Output(name, target.feature, target.record.block(0), np.zeros(len(distinct.items), np.int64))
    work = Work(encoder, distinct.items, distinct.first_rows, [output])
    return work.take(_spread(len(work.items), int(_SAMPLE_TOKENS / encoder.lengths(work.items).mean()) + 1))


def _spread(n: int, most: int) -> np.ndarray:
    """At most ``most`` of the numbers below ``n``, evenly spaced."""
    return np.linspace(0, n - 1, min(n, most)).astype(np.int64)


def _fit(sample: Work, model: Model) -> tuple[np.ndarray, np.ndarray]:
    from ..pca._tokens import fit_tokens

    tokens = (values for _, (values,) in encoded_batches(sample, model, Stopwatch()))
    fitted = fit_tokens(tokens, sample.outputs[0].feature.identity["token dimensions"])
    return fitted.mean, fitted.components
