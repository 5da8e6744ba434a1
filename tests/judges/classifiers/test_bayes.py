import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from judges import NaiveBayes
from tests.judges.classifiers.samples import TEST, TRAIN, flat


@pytest.mark.parametrize("target", ["label", "source"])
@pytest.mark.parametrize("balanced", [True, False])
def test_naive_bayes_matches_gaussian_nb(sample, target, balanced):
    X, rows = sample
    y, k = rows[target].to_numpy(), rows[target].nunique()
    theirs = GaussianNB(priors=np.full(k, 1 / k) if balanced else None).fit(flat(X)[TRAIN], y[TRAIN])
    ours = NaiveBayes(class_weight="balanced" if balanced else None).fit(X.take(TRAIN), y[TRAIN])
    np.testing.assert_allclose(ours.predict_proba(X.take(TEST)), theirs.predict_proba(flat(X)[TEST]), atol=1e-4)
