"""The two judges that ship in the package, as they are used."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import logit

import embedstore
import judges
from embedstore_cli.main import commands
from judges import shipped
from judges.saved._archive import read_archive
from judges.saved._lengths import error_rates
from tests.benchmarks.timing import DATA
from tests.conftest import ROOT

# A language model wrote all the captions here. These two imitate the usual manner of each kind of writer.
CHAT = (
    "The image captures a serene coastal scene at sunset, with warm hues of orange and pink reflecting off the calm "
    "water. In the foreground, a weathered wooden boat rests on the sand, adding a rustic charm to the composition. "
    "The overall atmosphere is tranquil and inviting, suggesting a peaceful evening."
)
PLAIN = (
    "There is a boat on the beach. The boat is made out of wood and is kind of old. The sand under the boat is wet. "
    "Behind the boat is the ocean. The water does not have any waves. You can see the sun going down and the sky is "
    "orange. There are no people on the beach."
)
OTHER_LANGUAGES = [
    "Een man fietst langs de gracht in Amsterdam.",
    "Dos niños jugando al fútbol",
    "Kucing tidur di atas sofa",
    "Masada bir fincan kahve",
    "En man sitter på en bank i parken",
    "Mga bata na naglalaro sa parke",
    "Кот спит",
    "公園で遊ぶ子供たち",
    "d41d8cd98f00b204e9800998ecf8427e",
]
CODE = ["def f(x): return x + 1", '<div class="a">hello</div>', "https://example.com/dog-on-beach.jpg", "IMG_1234.JPG"]
NO_WORDS = ["🐶🐶", "❤️", "", " ... ", "2023-01-05 12:30", "\ud83d"]
TERSE_ENGLISH = [
    "Sachin Tendulkar at Wankhede Stadium",
    "Rio de Janeiro skyline",
    "Spaghetti alla carbonara",
    "Summer dress | Zara",
    "U.S. flag at 9 a.m.",
    "Beautiful sunset 😍😍 #nofilter \ud83d",
    "Sign reading 出口 above a door",
    "**Foreground:** a dog; **background:** trees",
    "logo",
]


@pytest.fixture(scope="module")
def fast():
    return judges.load("fast")


def run(*words):
    return CliRunner().invoke(commands, [str(word) for word in words], catch_exceptions=False)


def test_fast_tells_a_chat_model_s_manner_whatever_the_form(fast):
    forms = [CHAT, CHAT.upper().replace(",", " ,").rstrip("."), "# " + CHAT.replace(". ", ".\n\n- **")]
    probabilities = fast.predict_proba([*forms, CHAT.removeprefix("The image captures"), PLAIN])[:, 1]
    assert np.ptp(probabilities[:3]) < 1e-6 and probabilities[3] > 0.95 > 0.05 > probabilities[4]


@pytest.mark.parametrize("name", ["fast", "shipped"])
def test_what_cannot_be_judged_gets_the_prior_and_a_reason_without_any_model(name):
    expected = (
        ["not English"] * len(OTHER_LANGUAGES) + ["code or an address"] * len(CODE) + ["no words"] * len(NO_WORDS)
    )
    with pytest.warns(UserWarning, match=r"19 captions are declined \(no words: 6, not English: 9, code or an"):
        verdicts = judges.load(name).verdicts(OTHER_LANGUAGES + CODE + NO_WORDS, prior=0.2)
    assert verdicts["declined_because"].tolist() == expected and set(verdicts["prediction"]) == {""}
    np.testing.assert_allclose(verdicts["p_machine"], 0.2)


def test_terse_english_with_names_is_judged(fast):
    assert set(fast.verdicts(TERSE_ENGLISH)["declined_because"]) == {""}


def test_effects_add_up_to_the_log_odds_but_for_a_constant_of_the_length(fast):
    captions = [" ".join((text * 8).split()[:300]) for text in (CHAT + " ", PLAIN + " ")]
    explained = [fast.explain(caption) for caption in captions]
    assert [table["word"].tolist() for table in explained] == [caption.split() for caption in captions]
    rests = fast.assess(captions).log_odds - [table["effect"].sum() for table in explained]
    assert rests[0] == pytest.approx(rests[1], abs=1e-3)


@pytest.mark.parametrize("name", ["fast", "shipped"])
@pytest.mark.parametrize("rate", [0.001, 0.01, 0.1])
def test_a_limit_on_false_positives_holds_in_each_band_of_left_out_people(name, rate):
    judge = judges.load(name)
    cuts = judge.rule(None, rate).cuts
    state = read_archive(shipped.judge_file(name))
    negatives = np.split(state["negatives"], np.cumsum(state["negatives/counts"])[:-1])
    shares = np.array([(scores > cut).mean() for scores, cut in zip(negatives, cuts, strict=True)])
    assert (shares <= rate).all() and (rate < 0.1 or (shares > rate / 2).all())
    # At the lowest rate, a band may have too few rows for a cut of its own.
    assert len(set(cuts)) > 1 or rate < 0.01


@pytest.mark.parametrize("name", ["fast", "shipped"])
def test_every_length_has_error_rates_and_the_first_release_s_lowest_limit_is_taken(name):
    judge = judges.load(name)
    for words in (1, 10, 20, 30, 60, 500):
        rates = error_rates(judge.training["left_out"], np.array([words]))
        assert all(0 <= own["least"] <= own["mean"] + 1e-9 <= own["most"] + 2e-9 < 1.001 for own in rates.values())
    assert (judge.rule(None, 0.00041).cuts >= judge.rule(None, 0.01).cuts).all()


def test_the_cut_is_that_of_the_caption_s_length(fast):
    rule, found = fast.rule(None, 0.01), fast.assess(["a dog on a sofa", CHAT * 2])
    between = found._replace(logits=np.array([[0, (rule.cuts[0] + rule.cuts[-1]) / 2]] * 2))
    assert rule.flagged(between).tolist() == [rule.cuts[0] < rule.cuts[-1], rule.cuts[-1] < rule.cuts[0]]


def test_a_file_of_the_same_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shipped").mkdir()
    (tmp_path / "fast").write_bytes((ROOT / "tests/fixtures/judges-2/fast.judge").read_bytes())
    assert not judges.load("fast").declines and judges.load("shipped").declines
    assert shipped.FILES["fast"].stat().st_size < 10**7


def test_the_first_release_s_default_judge_still_opens():
    fixture = ROOT / "tests/fixtures/shipped-1/captions.judge"
    values, state = np.random.default_rng(0).normal(0, 0.01, (3, 10898)), np.load(fixture)
    odds = logit(judges.load(fixture).predict_proba(values)[:, 1])
    assert np.argsort(odds).tolist() == np.argsort(values @ state["judge/axes"][0]).tolist()


def test_predict_and_score_count_the_declined_apart(tmp_path):
    rows = pd.DataFrame({"image": list("abcd"), "caption": [CHAT, PLAIN, PLAIN, "Dos niños jugando al fútbol"]})
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    with pytest.warns(UserWarning, match="not English: 1"):
        done = run("predict", file, "--judge", "fast", "--explain")
    output = pd.read_csv(io.StringIO(done.stdout), keep_default_na=False)
    assert output["prediction"].tolist() == ["machine", "human", "human", ""]
    assert output["declined_because"][3] == "not English" and (output["explanation"] == "").tolist() == [0, 0, 0, 1]

    with pytest.warns(UserWarning, match="declined"):
        scores = json.loads(run("score", file, "--references", file, "--judge", "fast", "--json").stdout)
        printed = run("score", file, "--references", file, "--judge", "fast").stdout
    assert (scores["passes_as_human"], scores["declined"]) == (pytest.approx(2 / 3), 1)
    people = [e for e in judges.load("fast").training["left_out"]["writers"] if (e["kind"], e["band"]) == ("human", 4)]
    assert scores["judge_errors"]["human"]["most"] == pytest.approx(max(e["flagged"] / e["n"] for e in people))
    assert "captions of this length" in printed


@pytest.mark.slow
def test_fast_imports_nothing_but_numpy_and_the_heavy_judge_names_the_extra_that_it_needs():
    program = """
import sys
sys.modules["torch"] = None
import judges
assert judges.load("fast").predict(["a dog on a sofa"], max_fpr=0.01).tolist() == ["human"]
assert not {"pandas", "pyarrow", "scipy", "sklearn", "zarr"} & sys.modules.keys()
del sys.modules["torch"]
class NoTorch:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("torch", "transformers"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, NoTorch())
judges.load("shipped").predict(["a dog on a sofa"])
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "InputError" in error and "[embed]" in error


@pytest.mark.slow
def test_the_default_with_the_real_models_from_four_threads_a_store_and_an_array(tmp_path):
    judge, captions = (
        judges.load("shipped"),
        [CHAT, PLAIN, "a group of people standing around a table", "Grandma wins again"],
    )
    batches = [captions[start:] for start in range(4)] * 2
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(judge.predict_proba, batches))
    store = embedstore.embed(
        pd.DataFrame({"caption": [*captions, "Kucing tidur di atas sofa"]}), tmp_path / "s.zarr", "style"
    )
    expected = judge.predict_proba(store["style"][:4])
    assert judge.predict(store["style"][:4]).tolist() == ["machine", "human", "machine", "human"]
    for batch, probabilities in zip(batches, together, strict=True):
        np.testing.assert_allclose(probabilities, expected[-len(batch) :], atol=0.02)
    with pytest.warns(UserWarning, match="not English: 1"):
        np.testing.assert_allclose(judge.predict_proba(store), [*expected, [0.5, 0.5]], atol=1e-6)


@pytest.mark.slow
@pytest.mark.skipif(not (DATA / "modern").is_dir(), reason="EMBEDSTORE_DATA has no modern/ captions")
def test_fast_on_real_captions_that_it_never_saw(fast):
    rows = pd.read_parquet(DATA / "modern" / "captions.parquet").query("use == 'measure'")
    with pytest.warns(UserWarning, match="declined"):
        predictions = fast.verdicts(rows["caption"])["prediction"]
    declined, flagged = ((predictions == label).groupby(rows["set"]).mean() for label in ("", "machine"))
    foreign = declined.index.str.match("de_|fr_|zh_")
    assert declined[foreign].min() > 0.95 and declined[~foreign].max() < 0.02
    assert flagged["captionqa_qwen25"] > 0.95 and flagged["ade20k_sequences_human"] < 0.02


@pytest.mark.parametrize(
    "form",
    ["{}<|im_end|>", "<s> {} </s><pad>", "<__dj__image>\n{} <|__dj__eoc|>", "[CLS] {} [SEP]", "<image>{}<end_of_turn>"],
)
def test_marker_tokens_change_nothing(fast, form):
    captions = ["a man riding a wave on top of a surfboard", "my dog, asleep", CHAT]
    pd.testing.assert_frame_equal(fast.verdicts(list(map(form.format, captions))), fast.verdicts(captions))
    pd.testing.assert_frame_equal(fast.explain(form.format(captions[1])), fast.explain(captions[1]))


@pytest.mark.parametrize("name", ["fast", "shipped"])
def test_a_tool_s_boilerplate_is_a_machine_s_at_any_limit_and_without_any_model(name):
    stock = [
        "Logo\n\nDescription automatically generated",
        "A person in a hat. AI-generated content may be incorrect.",
        "Ein Bild, das Text enthält. Automatisch generierte Beschreibung",
        "I\u2019m sorry, but I can\u2019t assist with that.",
        "I'm unable to view images.",
        "arafed dog on a sofa",
    ]
    assert set(judges.load(name).predict(stock, max_fpr=0.001)) == {"machine"}


def test_boilerplate_is_a_whole_phrase_in_one_caption_and_explains_the_verdict(fast):
    near = ["my description", "automatically generated by hand, lol", "Sorry, I can't make it to the party"]
    assert set(fast.predict(near, max_fpr=0.01)) == {"human"}
    caption = "Logo. Description automatically generated"
    assert fast.explain(caption)["effect"].tolist() == [0, 0, 0, fast.assess(caption).log_odds[0]]


def test_the_expected_catch_is_that_of_the_left_out_machines(fast):
    machines = [e for e in fast.training["left_out"]["writers"] if (e["label"], e["band"]) == ("machine", 1)]
    words = np.array([10, 100])
    usual, limited = (fast.expected_catch(fast.rule(max_fpr=limit), words) for limit in (None, 0.01))
    flagged, sizes = np.array([(e["flagged"], e["n"]) for e in machines]).T
    assert usual[0] == pytest.approx(np.average(flagged / sizes, weights=np.sqrt(sizes)))
    assert (limited < usual).all() and limited[0] < 0.5 < limited[1]
