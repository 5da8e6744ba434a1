"""The kind of judge called ``fast``: training it on your own rows, saving it, and using it on raw captions."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import embedstore
import judges
from embedstore import InputError
from embedstore.text._words import split_words
from judges.classifiers import _fast as fast
from judges.classifiers._ngrams import N_SLOTS, ngram_slots
from judges.saved import _fast
from judges.saved._archive import read_archive
from judges.training._pipeline import Pipeline
from tests.conftest import ROOT

FIXTURE = ROOT / "tests/fixtures/judges-2/fast.judge"


def german_rows(n, seed=0):
    """Three writers who draw the same words at different rates."""
    rng, sources = np.random.default_rng(seed), np.resize(["anna", "bot", "bernd", "bot"], n)
    words = ["ein", "der", "hund", "katze", "läuft", "schläft", "malerisch", "ruhig", "mein", "alter", "im", "schnee"]
    rates = {name: np.random.default_rng(len(name)).dirichlet(np.ones(len(words))) for name in set(sources)}
    captions = [" ".join(rng.choice(words, rng.integers(4, 15), p=rates[name])) for name in sources]
    labels = np.where(sources == "bot", "machine", "human")
    return pd.DataFrame({"image": np.arange(n) // 2, "caption": captions, "label": labels, "source": sources})


NEW = german_rows(60, seed=1)
CAPTIONS = NEW["caption"].tolist()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return embedstore.embed(german_rows(300), tmp_path_factory.mktemp("fast") / "s.zarr", ["words", "surface"])


@pytest.fixture(scope="module")
def judge(store):
    return judges.train(store, judge="fast")


def test_it_is_scikit_learn_s_logistic_regression_on_the_same_counts(monkeypatch):
    rows = german_rows(200)
    words, y = split_words(rows["caption"].tolist()), (rows["label"] == "machine").to_numpy()
    monkeypatch.setattr(fast, "_WORDS_AT_ONCE", 300)
    counts = fast.NgramCounts([(words.ids, words.counts)], memory=10_000)  # which keeps only the first piece
    assert 0 < len(counts._kept) < len(counts._pieces)
    weights = counts.fit([y], np.ones(len(y)), 0.5, 300)[0]

    X = np.zeros((len(y), len(weights.slots) + 1))
    columns = np.full(N_SLOTS, -1)
    columns[weights.slots] = np.arange(len(weights.slots))
    X[np.repeat(np.arange(len(y)), words.counts), columns[ngram_slots(words.ids, words.counts)]] = 1
    X *= counts._scale / np.sqrt(words.counts)[:, None]
    expected = LogisticRegression(C=0.5, tol=1e-8, max_iter=1000).fit(X, y).predict_proba(X)[:, 1]
    np.testing.assert_allclose(expit(weights.scores(words.ids, words.counts)[:, 0]), expected, atol=0.01)


def test_a_user_s_own_judge_answers_in_their_language(judge, store):
    assert (judge.feature, judge.declines) == ("words", False)
    assert (judge.predict(CAPTIONS) == NEW["label"]).mean() > 0.8
    assert list(judge.verdicts(CAPTIONS)) == ["p_machine", "prediction", "declined_because"]
    [cell] = judges.evaluate(store, "words", trials=1).results
    assert cell["judge"] == "fast" and cell["balanced_accuracy"] > 0.8


def test_every_form_of_input_gives_what_the_classifier_and_its_calibration_give(judge, tmp_path):
    new = embedstore.embed(NEW, tmp_path / "new.zarr", "words")
    judge.save(tmp_path / "mine.judge")
    pipeline = Pipeline.restored(read_archive(tmp_path / "mine.judge"), 1000, ["human", "machine"])
    expected = expit(np.diff(pipeline.logits(new["words"])))[:, 0]
    arrow = pa.chunked_array([CAPTIONS[:7], CAPTIONS[7:]])
    for X in (CAPTIONS, np.array(CAPTIONS), NEW["caption"], arrow, NEW, new, new["words"], new["words"][:]):
        np.testing.assert_allclose(judge.predict_proba(X)[:, 1], expected, atol=1e-6)
    for copy in (judges.load(tmp_path / "mine.judge"), pickle.loads(pickle.dumps(judge))):
        np.testing.assert_allclose(copy.predict_proba(CAPTIONS)[:, 1], expected, atol=1e-6)
    assert judge.predict_proba([]).shape == (0, 2)


def test_pieces_and_threads_change_nothing(judge, monkeypatch):
    alone = np.vstack([judge.predict_proba(caption) for caption in CAPTIONS])
    monkeypatch.setattr(_fast, "_CHARACTERS_AT_ONCE", 500)
    monkeypatch.setattr(_fast, "_threads", lambda: 3)
    with ThreadPoolExecutor(4) as pool:
        for together in pool.map(judge.predict_proba, [CAPTIONS] * 8):
            np.testing.assert_allclose(together, alone, atol=1e-6)


def test_it_reads_a_caption_to_its_end(judge):
    start = "im schnee " * 2000
    human, machine = (" ".join(NEW["caption"][NEW["label"] == label]) for label in judge.classes_)
    odds = judge.assess([start + human, start + machine]).log_odds
    assert odds[0] < odds[1]


@pytest.mark.parametrize("target", ["label", "source"])
def test_effects_add_up_to_the_log_odds_but_for_a_constant(store, target):
    judge = judges.train(store, "words", target=target)
    rests = {}
    for caption in [*CAPTIONS[:12], "Mein  alter-Hund, ... schläft!"]:
        explained, probabilities = judge.explain(caption), judge.predict_proba(caption)[0]
        assert explained["word"].tolist() == caption.split()
        if target == "label":
            rests[caption] = logit(probabilities[1]) - explained["effect"].sum()
        else:
            assert explained["effect"].sum() > 0 or probabilities.max() < 0.6
    assert target == "source" or np.ptp(list(rests.values())) < 1e-4
    assert judge.explain("").empty


def test_other_features_are_refused_by_name(store, tmp_path):
    with pytest.raises(InputError, match="reads the ids of words"):
        judges.train(store, "surface", "fast")
    with pytest.raises(InputError, match="-f words"):
        judges.train(embedstore.embed(NEW, tmp_path / "s.zarr", "surface"), judge="fast")


def test_a_file_of_format_2_still_gives_its_probabilities():
    expected = json.loads(FIXTURE.with_suffix(".json").read_text())
    probabilities = judges.load(FIXTURE).predict_proba(list(expected))[:, 1]
    assert np.ptp(probabilities) > 0.5
    np.testing.assert_allclose(probabilities, list(expected.values()), atol=1e-5)


def test_a_chosen_length_holds_for_captions_under_any_name(tmp_path):
    feature = "words:length=3,name=w"
    judge = judges.train(embedstore.embed(german_rows(200), tmp_path / "s.zarr", feature), "w", "fast")
    stored = embedstore.embed(NEW, tmp_path / "new.zarr", feature)["w"]
    np.testing.assert_allclose(judge.predict_proba(CAPTIONS), judge.predict_proba(stored), atol=1e-6)
    effects = judge.explain(CAPTIONS[0])["effect"]
    assert not judge.runs_models and effects[:3].all() and len(effects) > 3 and not effects[3:].any()
