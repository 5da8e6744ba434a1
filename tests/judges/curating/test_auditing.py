"""`audit`: its counts, its options, its messages and its page."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import embedstore
import judges
from embedstore import InputError
from tests.judges.curating.shards import KINDS, captions, run, samples, write_shards, write_tar
from tests.test_docs import run_examples

LABELLED = pd.DataFrame({"caption": captions(120), "label": KINDS * 20}).query("label != ''")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_counts_are_those_of_the_verdicts_in_every_form_of_input():
    write_shards(Path("in"), 3, 60)
    found = json.loads(run("audit", "in", "--by", "model", "--json").stdout)
    assert [found[key] for key in ("rows", "judged", "declined", "flagged")] == [180, 120, 60, 0.5]
    assert found["declined_because"] == {"no words": 30, "not English": 30}
    assert found["interval"][0] < 0.5 < found["interval"][1] and found["share"] == pytest.approx(0.5, abs=0.05)
    assert sum(each["judged"] for each in found["by_length"]) == 120
    groups = [(each["value"], each["judged"], each["declined"], each["flagged"]) for each in found["by"]]
    assert groups == [("m0", 90, 0, 1 / 3), ("m1", 30, 60, 1)]

    rows = pd.DataFrame({"caption": captions(180)})
    write_tar("a.tar", [member for sample in samples([f"{n}" for n in range(180)]) for member in sample])
    for data in (
        "in/*.parquet",
        sorted(Path("in").iterdir()),
        "a.tar",
        rows,
        embedstore.create("s.zarr", rows),
        "s.zarr",
    ):
        same = judges.audit(data)
        assert (same.rows, same.share, same.interval) == (180, found["share"], found["interval"])


def test_a_sample_is_even_over_unequal_shards_and_the_rest_is_not_judged(monkeypatch):
    person, machine = captions(18_000)[::6], captions(1800)[1::6]
    pd.DataFrame({"caption": machine, "part": "small"}).to_parquet("a.parquet")
    pd.DataFrame({"caption": person[:2700], "part": np.repeat(["front", "back"], 1350)}).to_csv("b.csv", index=False)
    judge, sizes = judges.load("fast"), []
    assess = judge.assess
    monkeypatch.setattr(judge, "assess", lambda table, images, rescore: sizes.append(len(table.rows)) or assess(table))
    monkeypatch.setattr(judge, "chunk_rows", 500)
    found = judges.audit(".", judge=judge, sample=600, by="part")
    assert (found.rows, found.sampled, found.judged, sum(sizes)) == (3000, 600, 600, 600)
    assert {each["value"]: each["rows"] for each in found.by} == pytest.approx(
        {"small": 60, "front": 270, "back": 270}, abs=30
    )
    assert found == judges.audit(".", sample=600, by="part") != judges.audit(".", sample=600, by="part", seed=1)
    whole, few = judges.audit("."), judges.audit(".", sample=40)
    assert np.diff(few.interval) > 1.5 * np.diff(whole.interval)
    assert judges.audit(".", sample=10**9).interval == whole.interval


def test_a_sample_counts_captions_where_a_row_has_several():
    person, machine = captions(2)
    pd.DataFrame({"captions": [[person]] * 5000 + [[machine] * 50] * 100}).to_parquet("lists.parquet")
    found = judges.audit("lists.parquet", sample=400)
    assert (found.rows, found.sampled) == (10_000, 400) and found.flagged == pytest.approx(0.5, abs=0.08)


def test_a_reference_replaces_the_judge_s_own_errors():
    # In this domain, a third of the people write as machines do.
    rows = pd.DataFrame({"caption": captions(960), "label": ["human", "machine", "human", "", "human", ""] * 160})
    reference, people = rows.query("label != ''"), rows.query("label == 'human'")
    reference.assign(label=(reference["label"] == "machine").astype(int)).rename(columns={"label": "bot"}).to_csv(
        "r.csv"
    )
    people.rename(columns={"caption": "Satz"}).to_csv("data.csv")
    words = ["audit", "data.csv", "--caption-column", "Satz", "--json"]
    plain = json.loads(run(*words).stdout)
    corrected = json.loads(run(*words, "--reference", "r.csv", "--label-column", "bot", "--machine-label", 1).stdout)
    assert plain["share"] > 0.25 and corrected["flagged"] == plain["flagged"] == pytest.approx(1 / 3)
    assert corrected["share"] < 0.01 and corrected["interval"][0] == 0 and "33% of one class" in corrected["notes"][0]


def test_short_captions_get_a_wide_interval_with_its_cause_and_cure():
    short = [
        f"a {colour} {thing} near the water" for colour in ("red", "big", "old") for thing in ("dog", "boat", "bus")
    ]
    pd.DataFrame({"caption": short * 99}).to_csv("short.csv")
    text = " ".join(run("audit", "short.csv").stdout.split())
    assert "wide because 100% of the captions are short" in text and "--reference" in text
    found = judges.audit("short.csv", reference=LABELLED)
    assert found.interval == judges.audit("short.csv").interval and "lengths that the reference lacks" in str(found)


@pytest.mark.parametrize("reference", [None, LABELLED])
def test_a_small_sample_is_named_as_the_cause_of_its_wide_interval(reference):
    text = " ".join(judges.audit(LABELLED, sample=12, reference=reference).notes)
    assert "Only 12 rows were judged" in text and "wide because" not in text


@pytest.mark.parametrize("shards", [1, 50])
def test_one_caption_that_is_repeated_is_one_piece_of_evidence(shards):
    people = captions(12_000)[::6]
    for number in range(shards):
        pd.DataFrame({"caption": people[number::shards] + captions(2)[1:] * (1000 // shards)}).to_csv(f"{number}.csv")
    found = judges.audit("*.csv")
    assert found.flagged == pytest.approx(1 / 3) and found.interval[0] < 0.01 and "repeated" in str(found)
    assert "repeated" not in str(judges.audit(pd.DataFrame({"caption": people})))


def test_a_trained_judge_is_corrected_by_its_held_out_errors():
    store = embedstore.embed(LABELLED, "s.zarr", "surface")
    judges.train(store, "surface", "logistic").save("mine.judge")
    for data in (store, LABELLED):
        found = judges.audit(data, judge="mine.judge")
        assert found.interval[0] < 0.5 < found.interval[1] and found.by_length[0]["words"] == "40-79"
    assert judges.audit(store, judge="mine.judge", reference=store).share == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "site"}, "no column 'site'.*It has: caption, source, id"),
        ({"by": "id"}, "over 1,000 values"),
        ({"sample": 0}, "`sample` must be"),
        ({"on_error": "ignore"}, "'stop' or 'skip'"),
        ({"reference": LABELLED[["caption"]]}, "80 human and 0 machine"),
        ({"reference": LABELLED.assign(label=LABELLED["label"].eq("human")), "machine_label": True}, "may be swapped"),
        ({"reference": pd.concat([LABELLED[:4]] * 100)}, "2 human and 2 machine rows that are distinct"),
        ({"reference": LABELLED.query("label == 'human'")}, "40 human and 0 machine"),
        ({"report": "in/000.parquet"}, "would write over"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        judges.audit(write_shards(Path("in"), 2, 600), **options)


def test_a_broken_shard_stops_the_audit_or_is_listed():
    write_shards(Path("in"))
    Path("in/001.parquet").write_bytes(b"")
    with pytest.raises(InputError, match=r"001\.parquet.*--on-error skip"):
        run("audit", "in")
    for sample in (None, 100):
        with pytest.warns(UserWarning, match=r"001\.parquet"):
            found = judges.audit("in", on_error="skip", sample=sample)
        assert found.rows == 24 and list(found.skipped) == ["in/001.parquet"]


@pytest.mark.slow
def test_the_report_has_charts_and_examples_in_which_text_stays_text():
    markup = "<script>alert(1)</script> $x$"
    rows = pd.DataFrame({"caption": [f"{text} <b>" for text in captions(60)], "site": [markup, ""] * 30})
    found = judges.audit(rows, by="site", report="audit.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(Path("audit.html").read_text())
    assert tags.count("svg") == 3 and "script" not in tags and markup in texts and f"{found.share:.1%}" in texts
    machines, people = " ".join(texts).split("Most surely machine")[1].split("Most surely human")
    assert "serene" in machines and "serene" not in people and "blue shirt on. <b>" in people

    nothing = judges.audit(rows[3::6], report="audit.html")
    assert (nothing.judged, nothing.share, nothing.interval) == (0, None, None) and "10 declined" in str(nothing)


def test_the_manual_s_example_runs():
    write_shards(Path("shards"))
    LABELLED.to_csv("labelled.csv")
    assert run_examples("curating.md")["found"].judged == 24


def test_a_value_is_one_group_whatever_its_type_and_a_shard_may_lack_the_column():
    rows = LABELLED[["caption"]][:4]
    rows.to_parquet("0.parquet")
    rows.assign(year=[2020, 2020, 2021, 2021]).to_parquet("1.parquet")
    rows.assign(year=[2020, None, 2021, 2021]).to_parquet("2.parquet")
    found = judges.audit("*.parquet", by="year")
    assert {group["value"]: group["rows"] for group in found.by} == {"": 5, "2020": 3, "2021": 4}
    with pytest.raises(InputError, match=r"0\.parquet has no column 'yaer' for `by`.*It has: caption"):
        judges.audit("*.parquet", by="yaer", on_error="skip")
