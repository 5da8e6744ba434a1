"""Results and references that imitate public bug reports."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

from embedstore import InputError, compare_systems, score
from embedstore_cli.main import commands
from tests.table.samples import CASES


def case(name, references="refs.json"):
    return score(CASES / name / "results.json", CASES / name / references)


def test_references_listed_in_a_cell():
    scores = case("list-in-cell", "refs.csv")
    assert scores == case("list-in-cell")
    assert (scores["bleu_4"], scores["cider"]) == pytest.approx((1, 3.9219), abs=1e-4)
    assert score(CASES / "list-in-cell/results.json", pd.read_csv(CASES / "list-in-cell/refs.csv")) == scores


def test_references_on_the_lines_of_one_cell_are_pointed_out():
    with pytest.warns(UserWarning, match="several lines"):
        case("sidecar-lines", "photos")
    with pytest.warns(UserWarning, match="several lines"):
        score({1: "a dog", 2: "a cat"}, {1: "a dog\na puppy", 2: "a cat\na kitten"})


def test_vizwiz_leaves_out_flagged_references_and_images_with_no_other():
    with pytest.warns(UserWarning, match="3 references .* are flagged"):
        assert case("vizwiz-flags") == case("vizwiz-flags", "refs_clean.json")
    assert case("vizwiz-flags", "refs_clean.json")["cider"] == pytest.approx(0.9722, abs=1e-4)
    references = pd.DataFrame({"image": [1, 2, 3], "caption": "a dog", "is_rejected": ["False", "False", "True"]})
    with pytest.warns(UserWarning, match="so are the results for image '3'"):
        assert score({1: "a", 2: "a", 3: "a"}, references)["n_images"] == 2


def test_vowel_signs_are_part_of_a_word_and_a_danda_is_no_word():
    assert case("score-hindi")["bleu_1"] == pytest.approx(0, abs=1e-9)
    results, references = {1: "काला कुत्ता।", 2: "கருப்பு நாய்"}, {1: "काला घोड़ा।", 2: "கருப்பு பூனை"}
    assert score(results, references)["bleu_1"] == pytest.approx(2 / 4)


def test_chinese_is_scored_by_character_unless_it_has_been_split_into_words():
    with pytest.warns(UserWarning, match="scored by character"):
        scores = case("score-chinese")
    # Of 11 characters in each result, one is not in its reference. The references have 23.
    assert scores["bleu_1"] == pytest.approx(20 / 22 * 2.718281828 ** (1 - 23 / 22))
    assert score({1: "灰色 的 猫 。", 2: "红色 电车"}, {1: "黑色 的 猫 。", 2: "红色 汽车"})["bleu_1"] == pytest.approx(
        3 / 5
    )


def test_the_references_may_have_columns_of_their_own():
    folder = CASES / "two-caption-names"
    line = ["score", f"{folder}/results.jsonl", "--references", f"{folder}/refs.jsonl", "--caption-column", "hyp"]
    refusal = CliRunner().invoke(commands, line).exception
    assert isinstance(refusal, InputError)
    assert "--reference-column" in str(refusal)
    done = CliRunner().invoke(commands, [*line, "--reference-column", "refs", "--json"])
    assert json.loads(done.stdout)["bleu_1"] == pytest.approx(1)


def test_references_in_numbered_columns_and_blank_results_are_pointed_out():
    references = pd.DataFrame({"image": [1, 2], "caption": ["a dog", "a cat"], "caption_2": ["a puppy", "a kitten"]})
    with pytest.warns(UserWarning, match="caption_2 are not read"):
        comparison = compare_systems({"ours": {1: "a dog", 2: " "}}, references)
    assert "Blank results in ours, which match nothing: 1." in str(comparison)
