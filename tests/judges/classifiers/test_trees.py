import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

from embedstore import InputError
from judges import DecisionTree, GradientBoosting, RandomForest
from judges.classifiers._registry import make_judge
from judges.classifiers._trees import _class_shares, _losses_by_size, _Nodes
from tests.conftest import ROOT
from tests.judges.samples import make_rows, make_store, make_values

ROWS = make_rows()
# Rounded, so that many values tie; and with a constant first column, which the trees never see.
X = np.pad(make_values(ROWS, (6,)).round(1), [(0, 0), (1, 0)])
NEW = np.pad(make_values(ROWS, (6,), seed=1).round(2), [(0, 0), (1, 0)])


def fitted_inside(monkeypatch, estimator):
    """The scikit-learn estimators of this class that get fitted."""
    fitted, fit = [], estimator.fit
    monkeypatch.setattr(estimator, "fit", lambda self, *a, **k: fitted.append(self) or fit(self, *a, **k))
    return fitted


@pytest.mark.parametrize("target", ["label", "source"])
def test_the_nodes_score_as_their_libraries_do(monkeypatch, target):
    y = ROWS[target]
    trees = fitted_inside(monkeypatch, DecisionTreeClassifier)
    ours = DecisionTree(class_weight=None).fit(X, y)
    grown = trees[0].set_params(max_leaf_nodes=ours.rules().count("rows)")).fit(X[:, 1:], y)
    np.testing.assert_array_equal(ours.predict(NEW), grown.predict(NEW[:, 1:]))

    forests = fitted_inside(monkeypatch, RandomForestClassifier)
    ours = RandomForest(10).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(NEW), forests[0].predict_proba(NEW[:, 1:]), atol=2e-3)

    boosted, train = [], lightgbm.train
    monkeypatch.setattr(lightgbm, "train", lambda *given: boosted.append(train(*given)) or boosted[0])
    ours = GradientBoosting(learning_rate=0.5, patience=3).fit(X, y)
    expected = boosted[0].predict(NEW[:, 1:].astype(np.float32)).reshape(len(NEW), -1)
    assert ours.n_estimators_ == boosted[0].best_iteration < 300
    np.testing.assert_allclose(ours.predict_proba(NEW)[:, -expected.shape[1] :], expected, atol=1e-12)


def test_the_loss_at_each_size_is_that_of_a_tree_grown_to_it():
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(2, 300, 3))
    a, b = ((M[:, 0] + rng.normal(size=300) > 0) * 1 for M in (A, B))
    trees = [DecisionTreeClassifier(max_leaf_nodes=size, random_state=0).fit(A, a) for size in range(2, 10)]
    expected = [log_loss(b, _class_shares(tree.tree_)[tree.apply(B)], normalize=False) for tree in trees]
    np.testing.assert_allclose(_losses_by_size(trees[-1], B, b, np.ones(300)), expected)


def test_pruning_and_stopping_are_not_fooled_by_repeats_within_a_group():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    A, y = rng.standard_normal((100, 8))[groups], rng.integers(2, size=100)[groups]
    told, untold = (DecisionTree().fit(A, y, given).rules().count("rows)") for given in (groups, None))
    assert told < 6 and untold > 12
    told, untold = (GradientBoosting(40, patience=5).fit(A, y, given).n_estimators_ for given in (groups, None))
    assert told < 15 and untold > 30


@pytest.mark.parametrize("judge", [DecisionTree(), RandomForest(20, min_samples_leaf=40), GradientBoosting(30)])
def test_classes_are_weighted_and_draws_are_seeded(judge):
    rng = np.random.default_rng(0)
    y = np.arange(1500) % 10 == 0
    A = rng.normal(size=(1500, 2)) + y[:, None] * 0.7
    scores = judge.fit(A, y).decision_function(A)
    np.testing.assert_array_equal(judge.fit(A, y).decision_function(A), scores)
    unweighted = judge.set_params(class_weight=None).fit(A, y).predict(A)
    assert (scores[y] > 0).mean() > 0.55 and unweighted[y].mean() < 0.3


def test_the_rules_are_a_program_that_predicts_what_the_tree_does():
    names = list("abcdefg")
    tree = DecisionTree(12, validation_fraction=0).fit(pd.DataFrame(X, columns=names), ROWS["source"])
    rules = tree.rules()
    program = pd.Series(rules.splitlines()).str.replace(r": (\w+) \(.*", r": answer = '\1'", regex=True)
    code, answers = compile("\n".join(program), "rules", "exec"), []
    for row in NEW + 0.001:
        exec(code, scope := dict(zip(names, row, strict=True)))
        answers.append(scope["answer"])
    assert answers == list(tree.predict(pd.DataFrame(NEW + 0.001, columns=names)))
    assert pd.Series([rules]).str.extractall(r"(\d+) rows")[0].astype(int).sum() == len(X)
    with pytest.raises(InputError, match="7 columns"):
        tree.rules(["a"])


def test_a_tree_with_nothing_to_split_on_has_one_rule():
    assert DecisionTree().fit(np.ones((20, 2)), ["a", "b"] * 10).rules() == "always: a (50%, 20 rows)"


@pytest.mark.parametrize("judge", [DecisionTree, RandomForest, GradientBoosting])
def test_a_feature_too_big_to_be_dense_suggests_pca(store, judge):
    with pytest.raises(InputError, match=r"2,100 varying columns.*`pca=100`"):
        judge(memory="2MB").fit(store["wide"], store.rows["label"])


def test_values_beyond_float32_are_refused():
    with pytest.raises(InputError, match="float32"):
        DecisionTree().fit(X.astype(float) * 1e40, ROWS["label"])


def test_nodes_that_loop_are_refused():
    state = DecisionTree().fit(X, ROWS["label"]).state()
    with pytest.raises(ValueError, match="before its parent"):
        _Nodes.restored(state | {"left": np.zeros_like(state["left"])})


@pytest.mark.parametrize(
    "text", ["tree:max_leaf_nodes=1", "forest:max_features=2", "forest:max_features=half", "boosting:max_depth=0"]
)
def test_bad_options(text):
    with pytest.raises(InputError, match=r"max_\w+`? must be"):
        make_judge(text)


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stores").mkdir()
    make_store(tmp_path / "stores/mine.zarr", ROWS, x=X)
    code = re.search("```python(.*?)```", (ROOT / "docs/classifiers.md").read_text(), re.S)[1]
    exec(code.replace('"surface"', '"x"'), names := {})
    assert names["probabilities"].shape == (len(ROWS) // 4, 2) and capsys.readouterr().out.startswith("if x[")
