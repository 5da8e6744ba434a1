"""Products of a lazy feature and a thin matrix, against NumPy's."""

import numpy as np
import pytest

from embedstore._arrays import lazy
from embedstore._arrays.products import add_weighted_rows, project


@pytest.mark.parametrize("k", [1, 4, 7, 50])
def test_rows_that_arrive_a_few_at_a_time_give_numpys_products(monkeypatch, k):
    random = np.random.default_rng(0)
    left, right = random.normal(size=(23, 5000)).astype(np.float16), random.normal(size=(23, 30))
    monkeypatch.setattr(lazy, "BLOCK_BYTES", left[:3].nbytes)
    rows = random.integers(23, size=29)
    X, dense = lazy.Join([lazy.as_lazy(left), lazy.as_lazy(right)]).take(rows), np.hstack([left, right])[rows]
    axes, weights = random.normal(size=(k, 5030)), random.normal(size=(29, k))

    np.testing.assert_allclose(project(X, axes), dense @ axes.T, atol=1e-9)
    total = axes.copy()
    add_weighted_rows(total, weights, X)
    np.testing.assert_allclose(total, axes + weights.T @ dense, atol=1e-9)
