import numpy as np
import pytest

from embedstore import InputError
from embedstore.pca._tokens import fit_tokens, project_tokens

from .samples import assert_close, decaying, svd_pca


@pytest.mark.parametrize("size", [7, 1500, 9000])
def test_token_fit_is_exact_for_any_batches_and_a_large_mean(size):
    tokens = (decaying(9000, 24) + 200).astype(np.float16)
    tokens = tokens[np.argsort(tokens[:, 0])]
    projection = fit_tokens((tokens[start : start + size] for start in range(0, 9000, size)), 5)
    scores, components, variances = svd_pca(tokens, 5)
    assert_close(projection.components, components)
    assert_close(project_tokens(tokens, projection), scores)
    assert_close(projection.explained_variance_ratio, variances[:5] / variances.sum())


def test_bad_tokens():
    with pytest.raises(InputError, match="0 real tokens"):
        fit_tokens([], 2)
    with pytest.raises(InputError, match="NaN"):
        fit_tokens([np.full((5, 3), np.inf, np.float16)], 2)
