import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from judges.classifiers._linear import Logistic
from tests.judges.classifiers.samples import TEST, TRAIN, standardised
from tests.judges.samples import make_values


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
@pytest.mark.parametrize("target", ["label", "source"])
@pytest.mark.slow
def test_logistic_matches_scikit_learn(store, target, memory):
    y, X = store.rows[target], store["wide+narrow"]
    dense = np.hstack([standardised(store["wide"]) / 1.3**0.5, standardised(store["narrow"]) * (0.3 / 1.3) ** 0.5])
    expected = LogisticRegression(C=5, class_weight="balanced", tol=1e-8).fit(dense[TRAIN], y[TRAIN])
    judge = Logistic(C=5, memory=memory).fit(X.take(TRAIN), y[TRAIN])
    np.testing.assert_allclose(judge.predict_proba(X.take(TEST)), expected.predict_proba(dense[TEST]), atol=3e-3)


def test_logistic_penalises_noise_more_than_signal(store):
    rows = store.rows
    noise, signal = (Logistic().fit(make_values(rows, (40,), gap), rows["label"], rows["image"]) for gap in (0, 8))
    assert noise.C_ < 10 < signal.C_
