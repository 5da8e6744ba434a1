"""The metrics against pycocoevalcap's scorers, and the tokeniser against what its Java one writes."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import embedstore
from embedstore.scoring._metrics import caption_scores
from embedstore.scoring._treebank import tokenise
from tests.benchmarks.timing import DATA


def captions(least):
    return st.lists(st.sampled_from(["a", "dog", "cat", "on", "mat"]), min_size=least, max_size=9).map(" ".join)


@given(st.lists(st.tuples(captions(0), st.lists(captions(1), min_size=1, max_size=4)), min_size=1, max_size=6))
@example([("", ["a"]), ("", ["dog on"])])
@example([("a dog on", ["a dog", "a dog on mat"]), ("cat", ["cat mat"])])  # two lengths are equally close
@example(
    [("a dog on a mat " * 20, ["a mat on a dog " * 21]), ("cat", ["cat"])]
)  # more words than a machine word's bits
def test_scores_are_those_of_pycocoevalcap(images):
    results, references = zip(*images, strict=True)
    theirs = (
        {number: [caption.strip() for caption in group] for number, group in enumerate(references)},
        {number: [caption.strip()] for number, caption in enumerate(results)},
    )
    expected = [*Bleu(4).compute_score(*theirs, verbose=0)[0], Rouge().compute_score(*theirs)[0]]
    expected.append(Cider().compute_score(*theirs)[0])
    assert list(caption_scores(results, references).values()) == pytest.approx(expected, abs=1e-7)


# On the right is the output of pycocoevalcap 1.2's PTBTokenizer.
@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("A dog (brown) [old] {big}", "a dog -lrb- brown -rrb- -lsb- old -rsb- -lcb- big -rcb-"),
        ("can't, won't; cannot gonna wanna gotta", "ca n't wo n't can not gon na wan na got ta"),
        ("It's 3:30 p.m. on St. Mary's St. in the U.S. now", "it 's 3:30 p.m. on st. mary 's st. in the u.s. now"),
        ("$5.50 or 1,000 and 50% off #1 & more", "$ 5.50 or 1,000 and 50 % off # 1 & more"),
        ("AT&T b&w a/b 1/2", "at&t b & w a/b 1/2"),
        (
            "the dogs' bowl, \"quoted\" and 'single' \u201ccurly\u201d dog\u2019s",
            "the dogs bowl quoted and single curly dog 's",
        ),
        ("wait... what?! no!! -- yes \u2014 dash", "wait what ?! no !! yes dash"),
        ("café naïve 中文 字 emoji 🙂 ok", "café naïve 中文 字 emoji ok"),
        ("a <unk> b a_b x*y", "a <unk> b a_b x * y"),
        ("rock 'n' roll o'clock '90s 1990's y'all ma'am", "rock 'n' roll o'clock '90s 1990 's y' all ma'am"),
        ("t-shirt -left right- a--b 2.5-inch black/white-ish", "t-shirt left right a b 2.5-inch black/white-ish"),
        ("one.two three,four five;six e.g. etc. Mr.", "one.two three four five six e.g. etc. mr."),
        ("Mass. mass. sat. dog 's do n't", "mass. mass sat dog 's do n't"),
    ],
)
def test_tokens_are_those_of_the_java_tokeniser(caption, tokens):
    assert tokenise(caption) == tokens.split()


def test_an_accent_matches_however_it_is_composed():
    references = {"a.jpg": ["a caf\u00e9 at night"], "b.jpg": ["a pin\u0303ata on a string"]}
    scores = embedstore.score({"a.jpg": "a cafe\u0301 at night", "b.jpg": "a pi\u00f1ata on a string"}, references)
    assert scores["bleu_4"] == pytest.approx(1) and scores["cider"] == pytest.approx(10)


@pytest.mark.slow
@pytest.mark.skipif(not (DATA / "scoring").exists(), reason="the real data is absent: set EMBEDSTORE_DATA")
def test_a_published_run_gets_its_logged_scores():
    folder = DATA / "scoring"
    logged = json.loads((folder / "blip2_opt2.7b_coco_scores.txt").read_text())["test"]
    scores = embedstore.score(folder / "blip2_opt2.7b_coco_results.json", folder / "coco_karpathy_test_references.json")
    expected = {name.lower(): value for name, value in logged.items() if name not in ("METEOR", "SPICE")}
    assert scores == pytest.approx(expected | {"n_images": 5000}, abs=1e-4)
