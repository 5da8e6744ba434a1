"""Token projections that are fitted before the job, so that the full-width tokens are never stored."""

from dataclasses import replace

import numpy as np

from ..encoders.interface import Model
from .batches import encoded_batches
from .engines import Engine
from .plan import Plan
from .stopwatch import Stopwatch
from .work import Work

SAMPLE_TOKENS = 1 << 17


def fit_projections(plan: Plan, engine: Engine) -> None:
    """Give each new ``NAME@tokensN`` its projection. A stored one came with its own."""
    for work in plan.works:
        for which, output in enumerate(work.outputs):
            if "token dimensions" in output.feature.identity and output.feature.projection is None:
                count = min(len(work.items), int(SAMPLE_TOKENS / work.encoder.lengths(work.items).mean()) + 1)
                spread = np.linspace(0, len(work.items) - 1, count).astype(int)
                mean, components = engine.call(_fit, replace(work, outputs=[output]).take(spread))
                plan.targets[output.name].arrays |= {"mean": mean, "components": components}
                work.outputs[which] = replace(output, feature=replace(output.feature, projection=(mean, components)))


def _fit(sample: Work, model: Model) -> tuple[np.ndarray, np.ndarray]:
    from ..pca.tokens import fit_tokens  # SciPy is slow to import, and most jobs need none of it

    tokens = (values for _, (values,) in encoded_batches(sample, model, Stopwatch()))
    fitted = fit_tokens(tokens, sample.outputs[0].feature.identity["token dimensions"])
    return fitted.mean, fitted.components
