"""PCA of what `embed` stores: sequences without their padding, repeats kept once, in many blocks."""

import numpy as np
import pytest

import embedstore
from embedstore import IncrementalPCA, reduce
from embedstore.pca._gram import gram_matrix
from tests import fakes

from .samples import assert_close, flat, svd_pca, token_reference

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_blocks")]


def embed(path, features, n_rows=40):
    return embedstore.embed(fakes.table(n_rows), path, features, progress=False)


@pytest.mark.parametrize("name", ["fake", "fake+fake-mean"])
def test_every_solver_matches_a_full_svd(tmp_path, name):
    X = embed(tmp_path / "s.zarr", ["fake", "fake-mean"])[name].take(np.arange(39, 3, -1))
    assert_close(gram_matrix(X, 5000), flat(X) @ flat(X).T, 1e-12)
    for solver in "covariance", "gram", "randomized":
        assert_close(IncrementalPCA(20, solver=solver).fit_transform(X), svd_pca(X, 20)[0])


def test_two_stages_follow_a_growing_table(path):
    for n_rows in 30, 45:
        X = np.asarray(embed(path, "fake", n_rows)["fake"])
        reduce(path, "fake", [4], token_dims=3, progress=False)
        store = embedstore.open(path)
        assert_close(store["fake@tokens3"], token_reference(X, 3), 1e-3)
        assert not store["fake@tokens3"][:][~X.any(axis=-1)].any()
        assert_close(store["fake@4"], svd_pca(store["fake@tokens3"], 4)[0])


def test_tokens_that_embed_reduced_are_used_as_they_are(path):
    tokens = np.asarray(embed(path, "fake@tokens3")["fake@tokens3"])
    assert reduce(path, "fake", [4], token_dims=3, progress=False) == ["fake@tokens3", "fake@4"]
    assert_close(embedstore.open(path)["fake@4"], svd_pca(tokens, 4)[0])
