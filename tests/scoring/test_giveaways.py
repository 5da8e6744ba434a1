from math import log, sqrt

import numpy as np
import pytest

from embedstore import compare_systems
from embedstore.scoring._giveaways import find_giveaways


def noise(seed, n_captions=100, n_words=8):
    words = np.random.default_rng(seed).integers(150, size=(n_captions, n_words))
    return [" ".join(f"w{word}" for word in caption) for caption in words]


def giveaways(results, *people):
    references = dict(enumerate(zip(*people, strict=True)))
    return compare_systems({"it": dict(enumerate(results))}, references).systems["it"]["giveaways"]


def test_a_planted_phrase_is_listed_once_with_its_z_score_and_an_example():
    results = [f"There is a {text}" if n < 40 else text for n, text in enumerate(noise(0))]
    people = [f"{text} (outdoors)." if n % 2 else text for n, text in enumerate(noise(1))]
    found = giveaways(results, people, noise(2))
    (overused,), (avoided,) = found["overuses"], found["avoids"]
    assert (overused["phrase"], avoided["phrase"]) == ("there is a", "outdoors") and avoided["z"] < 0
    assert overused["example"] in results[:40] and avoided["example"] in people[1::2]
    assert (overused["rate"], overused["people_rate"]) == (pytest.approx(40_000 / 920), 0)
    # Monroe et al.'s formula for 40 uses in 920 words against none in 1,650, with a prior of 4 in 257.
    log_odds = log(44 / (920 + 257 - 44)) - log(4 / (1650 + 257 - 4))
    assert overused["z"] == pytest.approx(log_odds / sqrt(1 / 44 + 1 / 4))


def test_length_and_one_looping_caption_give_no_phrase_away():
    found = giveaways(["on and " * 50, *noise(0, 99, 30)], noise(1), noise(2))
    assert found["overuses"] == found["avoids"] == []


def test_a_word_of_every_caption_is_not_avoided_by_longer_ones():
    def with_articles(captions):
        return [" ".join(f"a {word}" for word in caption.split()) for caption in captions]

    assert giveaways(with_articles(noise(0, 100, 20)), with_articles(noise(1, 100, 4)))["avoids"] == []


def test_habits_stand_beside_those_of_as_many_people():
    found = giveaways(["A dog.", "a dog", "a b c a b c", ""], *[["one two", "one three", "four five", "six six"]] * 3)
    habits = {"n_captions": 4, "mean_words": 2.5, "sd_words": sqrt(4.75), "vocabulary": 4}
    assert found["habits"] == pytest.approx(habits | {"duplicates": 0.25, "repeats_itself": 0.25})
    assert list(found["people"].values()) == [4, 2, 0, 6, 0, 0]


def test_blank_results_have_no_phrases():
    found = giveaways(["", "..."], ["a a a a a a", "a dog"])
    assert found["overuses"] == found["avoids"] == [] and found["habits"]["vocabulary"] == 0


def test_a_long_example_is_cut_around_its_phrase():
    results = [f"{a} It's a serene, calm scene. {b}" for a, b in zip(noise(0, 100, 60), noise(1, 100, 60), strict=True)]
    for each in (found := giveaways(results, noise(2, 100, 100))["overuses"]):
        assert each["example"].count("...") == 2 and "It's a serene, calm scene." in each["example"]
    assert found


def test_the_subjects_of_other_images_are_not_taken_for_style():
    captions = [f"{'zebra' if n % 100 < 50 else 'bus'} {text}" for n, text in enumerate(noise(0, 150))]
    images, people, systems = np.arange(150) % 100, np.arange(100), {"zoo": np.arange(100, 150)}
    shared, apart = (find_giveaways(captions, each, people, systems, 0)["zoo"] for each in (images, np.arange(150)))
    assert shared["same_images"] and not shared["avoids"]
    assert not apart["same_images"] and [each["phrase"] for each in apart["avoids"]] == ["bus"]
