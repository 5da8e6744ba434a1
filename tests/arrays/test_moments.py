import numpy as np
import pytest

from embedstore._arrays.moments import class_moments, column_moments
from tests.pca.samples import FEATURES, assert_close, flat


@pytest.mark.parametrize("kind", FEATURES)
def test_moments_count_padding_as_zeros(kind):
    X = FEATURES[kind]()
    assert_close(column_moments(X).mean, flat(X).mean(axis=0), 1e-12)
    assert_close(column_moments(X).variance, flat(X).var(axis=0), 1e-12)
    classes = np.arange(len(X)) % 3
    mean, variance = class_moments(X, classes, 4)
    assert_close(mean[:3], [flat(X)[classes == c].mean(axis=0) for c in range(3)], 1e-12)
    assert_close(variance[:3], [flat(X)[classes == c].var(axis=0) for c in range(3)], 1e-12)
    assert not mean[3].any()
