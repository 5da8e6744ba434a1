"""Filtering destroys no finished work, and changes no row on its way through."""

import csv
import datetime
import gc
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import warnings
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embedstore
import judges
from embedstore import InputError
from embedstore._io.urls import locate
from tests.judges.curating.shards import GERMAN, captions, kept, run, samples, write_shards, write_tar
from tests.judges.curating.test_filtering import clean, in_empty_folder, visible  # noqa: F401

PERSON, MACHINE = captions(2)


def write_batch(folder, ids_by_name):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    for name, ids in ids_by_name.items():
        pd.DataFrame({"caption": PERSON, "id": ids}).to_parquet(f"{folder}/{name}.parquet")


def ids():
    return sorted(pd.read_parquet("out")["id"])


@pytest.mark.parametrize("second", ["a", "b"])
def test_a_second_batch_with_the_same_names_replaces_the_first_only_if_told_to(second):
    write_batch("a", {"0": [1], "1": [2]})
    clean("a")
    shutil.rmtree("a")
    write_batch(second, {"0": [3]})
    with pytest.raises(InputError, match=r"holds 2 shards.*0\.parquet.*--overwrite"):
        clean(second)
    assert ids() == [1, 2]
    clean(second, "--overwrite")
    assert ids() == [3]


def test_batches_with_other_names_gather_and_finished_inputs_may_be_deleted():
    write_batch("a", {"0": [1], "1": [2]})
    write_batch("b", {"2": [3]})
    clean("a"), clean("b")
    Path("a/0.parquet").unlink(), Path("out/1.parquet").unlink()
    assert "Wrote 1 of 1" in clean("a").stderr
    clean("a", "--overwrite")
    assert ids() == [1, 2, 3]


@pytest.mark.parametrize("resharded", [{"0": [1, 2], "1": [3]}, {"all": [1, 2, 3]}])
def test_resharded_input_never_doubles_rows_and_old_shards_go_last(resharded):
    write_batch("in", {"0": [1], "1": [2], "2": [3]})
    clean("in")
    write_batch("in", resharded)
    before = visible()
    with pytest.raises(InputError, match="--overwrite"):
        clean("in")
    with pytest.raises(InputError, match="no column 'captoin'"):
        clean("in", "--overwrite", "--caption-column", "captoin")
    assert visible() == before
    clean("in", "--overwrite")
    assert ids() == [1, 2, 3] and sorted(visible()) == [f"{name}.parquet" for name in resharded]


def test_a_glob_that_also_matches_the_output_resumes():
    write_batch("raw", {"0": [1]})
    clean("**/*.parquet")
    assert "1 were done already" in clean("**/*.parquet").stderr and list(visible()) == ["raw/0.parquet"]


@pytest.mark.parametrize("output", ["all.csv", "all.parquet"])
def test_one_filtered_file_is_replaced_by_other_rows_only_if_told_to(output):
    write_batch("a", {"0": [1]}), write_batch("b", {"0": [2]})
    clean("a", output=output), clean("a", output=output)
    before = Path(output).read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        clean("b", output=output)
    assert Path(output).read_bytes() == before and sorted(os.listdir()) == ["a", output, "b"]
    clean("b", "--overwrite", output=output)
    assert Path(output).read_bytes() != before


@pytest.mark.parametrize("output", ["out/", "out.csv"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": "machine"}, [1]),
        ({"keep": "machine", "declined": "keep"}, [1, 2, 3]),
        ({"keep": "human"}, [0, 2, 3]),
        ({"keep": "human", "declined": "drop"}, [0]),
        ({"declined": "drop"}, [0, 1]),
    ],
)
def test_declined_rows_stay_only_with_people_s_unless_told(options, expected, output):
    rows = pd.DataFrame({"caption": [[PERSON], [MACHINE], [GERMAN], []], "id": range(4)})
    rows.to_csv("a.csv", index=False)
    judges.predict("a.csv", output=output, **options)
    assert pd.read_csv("out/a.csv" if output == "out/" else output)["id"].tolist() == expected
    assert judges.predict("a.csv", **options)["id"].astype(int).tolist() == expected


def test_the_default_filter_limits_false_positives_and_says_what_it_caught():
    rows = pd.DataFrame({"caption": [f"a {thing} sitting on a table" for thing in ("cat", "dog", "red vase", "cake")]})
    rows.to_csv("short.csv", index=False)
    judge = judges.load("fast")
    assert (judge.predict(rows) != judge.predict(rows, max_fpr=0.01)).any()
    expected = rows["caption"][judge.predict(rows, max_fpr=0.01) == "human"].tolist()
    said = clean("short.csv").stderr
    assert pd.read_csv("out/short.csv")["caption"].tolist() == expected
    assert "--max-fpr 0.01" in said and "--reference" in said.splitlines()[-1]
    pd.DataFrame({"caption": [f"{PERSON} {PERSON}"]}).to_csv("long.csv")
    assert "To catch more" not in clean("long.csv").stderr


@pytest.mark.parametrize("target", ["pet", "is_pet", "number"])
def test_keep_names_any_class_and_rows_need_not_be_captions(target, capsys):
    rows = pd.DataFrame({"image": [f"{n}.jpg" for n in range(60)], "is_pet": [True, False] * 30})
    rows = rows.assign(pet=rows["is_pet"].map({True: "dog", False: "fox"}), number=rows["is_pet"] * 7)
    store = embedstore.create("s.zarr", rows)
    store.add("x", rows[["number"]].to_numpy(float) + [[n / 99] for n in range(60)])
    judge = judges.train(store, "x", "logistic", target=target)
    assert judges.predict(store, judge=judge, keep=rows[target][0])["is_pet"].tolist() == [True] * 30
    assert "Kept 30 of 60 rows" in capsys.readouterr().err
    found = judges.audit(store, judge=judge)
    assert found.share == pytest.approx(0.5, abs=0.05) and "60 rows" in str(found) and "achine" not in str(found)


def test_a_judge_of_several_labels_writes_lists_and_keeps_the_rows_that_have_one():
    tags = [["red", "big"], ["red"], ["big"], []] * 15
    rows = pd.DataFrame({"caption": [f"a {' '.join(own)} box number {n}" for n, own in enumerate(tags)]})
    store = embedstore.embed(rows.assign(tags=tags), "s.zarr", "ngrams", progress=False)
    judge = judges.train(store, "ngrams", "logistic", target="tags")
    rows.to_parquet("a.parquet"), rows.to_json("b.jsonl", orient="records", lines=True)
    for data, output in [("a.parquet", "out/"), ("b.jsonl", "out/"), ("b.jsonl", "b.parquet")]:
        judges.predict(data, judge=judge, keep="red", output=output)
    for written in [*map(pd.read_parquet, ["out/a.parquet", "b.parquet"]), pd.read_json("out/b.jsonl", lines=True)]:
        assert list(map(sorted, written["prediction"])) == [["big", "red"], ["red"]] * 15
    with pytest.raises(InputError, match="two classes"):
        judges.audit(rows, judge=judge)


@pytest.mark.parametrize("output", ["out/", "out.parquet"])
@pytest.mark.parametrize(
    "dates",
    [
        pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1503, 1, 1)], pa.timestamp("us")),
        pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns")),
    ],
)
def test_int96_dates_keep_their_values(dates, output):
    table = pa.table({"caption": [PERSON] * 2, "date": dates})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    clean("a.parquet", output=output)
    assert pq.read_table(output)["date"].combine_chunks().equals(dates)


def test_pandas_reads_a_renamed_column_and_index_with_their_types():
    rows = pd.DataFrame({"caption": [PERSON, MACHINE], "prediction": pd.array([1, None], "Int64")})
    rows.set_axis(pd.Index(["x", "y"], name="p_machine")).to_parquet("a.parquet")
    run("predict", "a.parquet", "-o", "out/")
    written = pd.read_parquet("out/a.parquet")
    assert written["input_prediction"].array.equals(rows["prediction"].array) and list(written.index) == ["x", "y"]
    assert written["prediction"].tolist() == ["human", "machine"]


def test_partitions_and_the_names_of_classes_reach_the_output():
    for language, names in [("en", ["cat", "dog"]), ("fr", ["dog", "cat"])]:
        about = {"huggingface": json.dumps({"info": {"features": {"pet": {"names": names, "_type": "ClassLabel"}}}})}
        Path(f"in/lang={language}").mkdir(parents=True)
        pq.write_table(pa.table({"caption": [PERSON], "pet": [0]}, metadata=about), f"in/lang={language}/0.parquet")
    for output in ("out/", "all.parquet", "all.csv"):
        clean("in", output=output)
        written = (pd.read_csv if output == "all.csv" else pd.read_parquet)(output)
        assert written["lang"].tolist() == ["en", "fr"] and (output == "out/" or list(written["pet"]) == ["cat", "dog"])
    clean("in/lang=fr", output="french/")
    assert pd.read_parquet("french")["lang"].tolist() == ["fr"]


def test_bare_captions_in_json_gain_their_verdicts_or_are_only_filtered():
    Path("a.json").write_text(json.dumps([MACHINE, PERSON]))
    Path("b.jsonl").write_text(f"{json.dumps(MACHINE)}\n{json.dumps(PERSON)}\n")
    run("predict", "a.json", "b.jsonl", "-o", "all/"), clean("a.json", "b.jsonl")
    for written in (pd.read_json("all/a.json"), pd.read_json("all/b.jsonl", lines=True)):
        assert written[["caption", "prediction"]].to_numpy().tolist() == [[MACHINE, "machine"], [PERSON, "human"]]
    assert json.loads(visible()["a.json"]) == [json.loads(visible()["b.jsonl"])] == [PERSON]


def test_a_header_of_two_lines_and_a_protected_formula_are_read_the_same_in_the_output():
    with open("a.csv", "w", newline="") as file:
        csv.writer(file).writerows([["caption", "a\nnote"], [PERSON, "=1+1"]])
    run("predict", "a.csv", "-o", "b.csv")
    clean("a.csv", "b.csv")
    for name in ("out/a.csv", "out/b.csv"):
        assert embedstore.read_table(name).iloc[:, :2].to_numpy().tolist() == [[PERSON, "=1+1"]]


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
def test_a_link_to_a_dropped_sample_s_photo_becomes_that_photo(kind):
    write_tar(
        "a.tar", [("1.jpg", b"photo"), ("1.txt", MACHINE.encode()), *((f"{n}.txt", PERSON.encode()) for n in "23")]
    )
    with tarfile.open("a.tar", "a") as tar:
        for name, target in [("2.jpg", "1.jpg"), ("3.jpg", "2.jpg")]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            tar.addfile(link)
    clean("a.tar")
    with tarfile.open("out/a.tar") as tar:
        assert [tar.extractfile(name).read() for name in ("2.jpg", "3.jpg")] == [b"photo"] * 2
        assert sorted(tar.getnames()) == ["2.jpg", "2.txt", "3.jpg", "3.txt"]


def test_a_tar_that_keeps_no_sample_is_left_out_and_counts_as_done():
    write_tar("0.tar", samples("ab")[1]), write_tar("1.tar", chain(*samples("ab")))
    assert "1 kept no row" in clean("0.tar", "1.tar").stderr and list(visible()) == ["1.tar"]
    assert "2 were done already" in clean("0.tar", "1.tar").stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["webdataset", "csv", "json", "parquet"])
def test_hugging_face_reads_a_folder_in_which_a_shard_kept_no_row(kind, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    Path("in").mkdir()
    for number, caption in enumerate([MACHINE, PERSON, MACHINE]):
        rows = pd.DataFrame({"caption": [caption]})
        if kind == "webdataset":
            write_tar(f"in/{number}.tar", [("a.txt", caption.encode())])
        else:
            getattr(rows, f"to_{kind}")(f"in/{number}.{kind}", **{"orient": "records"} if kind == "json" else {})
    clean("in")
    with warnings.catch_warnings(action="ignore"):  # it leaves files open
        assert len(datasets.load_dataset(kind, data_dir="out", cache_dir="cache", split="train")) == 1
        gc.collect()


@pytest.mark.slow
def test_a_remote_shard_costs_at_most_eight_requests(bucket, relay, monkeypatch):
    # Several row groups, too large to be fetched by one read of the footer.
    rows = pd.DataFrame({"caption": captions(12), "noise": [os.urandom(50_000) for _ in range(12)]})
    for number in range(10):
        locate(f"{bucket}/in/{number}.parquet").write(rows.to_parquet(row_group_size=3))
    monkeypatch.setattr("judges.curating._judging.cpu_count", lambda: 1)
    relay.requests = 0
    clean(f"{bucket}/in", output=f"{bucket}/out/")
    assert 0 < relay.requests <= 8 * 10
    written = pd.read_parquet(io.BytesIO(locate(f"{bucket}/out/9.parquet").read_bytes()))
    assert written["noise"].tolist() == rows["noise"][kept()].tolist()


@pytest.mark.slow
def test_an_interrupted_run_ends_without_a_traceback_or_a_draft():
    write_shards(Path("in"), 60, 300)
    program = (
        "from judges.curating import _judging; from embedstore_cli.main import main; "
        "_judging._BYTES_WORTH_PROCESSES, _judging.cpu_count = 0, lambda: 2; main()"
    )
    process = subprocess.Popen([sys.executable, "-c", program, "predict", "in", "-o", "out/"], stderr=subprocess.PIPE)
    while not any(Path("out").glob("*.parquet")) and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(signal.SIGTERM)
    said = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 130 and "Traceback" not in said and not os.path.exists("out/.embedstore/.drafts")


def test_texts_keep_their_order_and_a_missing_one_is_declined():
    rows = judges.predict(texts=iter([PERSON, None, MACHINE, "A dog."]))
    assert rows["prediction"].tolist()[:3] == ["human", "", "machine"]
    with pytest.raises(InputError, match="no shards"):
        judges.predict(rows, output="out/")


def test_a_shard_of_the_reference_is_not_written_over():
    write_shards(Path("old"), 2, 120)
    with pytest.raises(InputError, match="would write over"):
        judges.predict(texts=[PERSON], reference="old", output="old/001.parquet")
