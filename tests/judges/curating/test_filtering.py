"""`predict` over shards: what it writes, what it refuses to write over, and how it resumes."""

import csv
import datetime
import decimal
import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, compress
from pathlib import Path

import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

import embedstore
import judges
from embedstore import InputError
from judges.curating import _judging
from tests.judges.curating.shards import KINDS, captions, kept, run, samples, write_shards, write_tar

VERDICTS = ["p_machine", "prediction", "declined_because"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def clean(*words, output="out/"):
    return run("predict", "--keep", "human", "-o", output, *words)


def visible(folder="out"):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".embedstore" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_parquet_keeps_its_types_metadata_and_compression():
    table = pa.table(
        {
            "TEXT": [text or None for text in captions()],
            "id": pa.array([None, *range(2**63, 2**63 + 11)], pa.uint64()),
            "image": [{"bytes": bytes([row]) * 9, "path": f"{row}.jpg"} for row in range(12)],
            "embedding": pa.array([[row, 0.5] for row in range(12)], pa.list_(pa.float32(), 2)),
            "when": pa.array([datetime.datetime(2024, 1, 1 + row) for row in range(12)], pa.timestamp("ms", "UTC")),
            "price": [decimal.Decimal("1.10")] * 12,
            "kind": pa.array(["=a", "b"] * 6).dictionary_encode(),
        },
        metadata={"licence": "mine"},
    )
    Path("in/train").mkdir(parents=True)
    pq.write_table(table, "in/train/a.parquet", row_group_size=5, compression="zstd")
    pq.write_table(table[:0], "in/empty.parquet")
    pq.write_table(table[1:3], "in/machines.parquet")
    assert "Kept 8 of 14 captions" in clean("in").stderr
    clean("in", output="all.parquet")

    expected = pq.read_table("in/train/a.parquet").filter(kept())
    for written in map(pq.read_table, ["out/train/a.parquet", "all.parquet"]):
        assert written.drop_columns(VERDICTS).to_pylist() == expected.to_pylist()
        assert written.drop_columns(VERDICTS).schema.equals(expected.schema, check_metadata=True)
        assert written["prediction"].to_pylist() == list(compress(KINDS * 2, kept()))
        assert written["declined_because"].to_pylist()[:4] == ["", "not English", "", "no words"]
    assert pq.read_metadata("out/train/a.parquet").row_group(0).column(0).compression == "ZSTD"
    for name in ("empty", "machines"):
        assert pq.read_table(f"out/{name}.parquet").equals(pq.read_table("out/train/a.parquet")[:0])
    # The output is a data set like any other.
    assert (judges.audit("out").rows, judges.audit("out").flagged) == (8, 0)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_tar_keeps_whole_samples_and_is_never_unpacked(name, tmp_path):
    keys = ["../escaped", "./000", "001", f"{tmp_path}/absolute", "long" * 40, *(f"{n:03}" for n in range(5, 12))]
    members = samples(keys)
    # A sample's members need not be neighbours.
    late = [members[1].pop(0), members[4].pop(0)]
    Path("in").mkdir()
    write_tar(f"in/{name}", [*chain(*members), *late, ("README", b"notes")], "w:gz" if "gz" in name else "w")

    def listed(path):
        with tarfile.open(path, "r:gz" if "gz" in name else "r:") as tar:
            return [(each.name, each.mtime, each.mode, each.uname, tar.extractfile(each).read()) for each in tar]

    clean("in")
    dropped = tuple(f"{key}." for key in compress(keys, ~kept()))
    assert listed(f"out/{name}") == [each for each in listed(f"in/{name}") if not each[0].startswith(dropped)]
    assert sorted(os.listdir()) == ["in", "out"] and list(visible()) == [name]

    run("predict", "in", "--judge", "fast", "-o", "once/")
    run("predict", "once", "--judge", "fast", "-o", "twice/")
    for folder in ("once", "twice"):
        added = [each for each in listed(f"{folder}/{name}") if each not in listed(f"in/{name}")]
        assert len(listed(f"{folder}/{name}")) == 37 + 12
        assert {each[0]: json.loads(each[-1])["prediction"] for each in added} == {
            f"{key}.verdict.json": kind for key, kind in zip(keys, KINDS * 2, strict=True)
        }


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), ("\t", "utf-16"), (";", "cp1252")])
def test_a_delimited_file_keeps_its_cells_separator_and_encoding(separator, encoding):
    rows = [[f"{row:03}", text.replace(". ", '.\r\n"'), "=1+1"] for row, text in enumerate(captions())]
    with open("a.csv", "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [["id", "text", "p_machine"], *rows[:3], [], rows[3][:2], *rows[4:]]
        )
    clean("a.csv", "--encoding", encoding)
    header, *written = csv.reader(io.StringIO(Path("out/a.csv").read_bytes().decode(encoding), ""), delimiter=separator)
    rows[3][2] = ""
    assert header == ["id", "text", "input_p_machine", *VERDICTS]
    assert [row[:3] for row in written] == list(compress(rows, kept()))
    assert [row[4] for row in written] == list(compress(KINDS * 2, kept()))


def test_a_tsv_with_stray_quotes_keeps_its_lines_apart():
    lines = [f'{row}\t"{text}' for row, text in enumerate(captions())]
    Path("a.tsv").write_text("\n".join(["id\ttext", *lines]), "utf-8")
    clean("a.tsv")
    written = Path("out/a.tsv").read_text("utf-8").splitlines()[1:]
    assert [line.rsplit("\t", 3)[0] for line in written] == list(compress(lines, kept()))


def test_spaces_after_the_commas_are_read_the_same_in_the_output():
    Path("a.csv").write_text("id, caption\n" + "".join(f'{row}, "{text}"\n' for row, text in enumerate(captions())))
    clean("a.csv")
    assert embedstore.read_table("out/a.csv")["caption"].tolist() == list(compress(captions(), kept()))


def test_a_judge_of_numbers_adds_them_to_each_shard():
    rows = pd.DataFrame({"caption": captions(60), "price": range(60)}).query("caption != ''").reset_index(drop=True)
    judge = judges.train(embedstore.embed(rows, "s.zarr", "surface"), "surface", "ridge", target="price")
    judge.save("price.judge"), rows.to_parquet("a.parquet")
    run("predict", "a.parquet", "--judge", "price.judge", "-o", "out/")
    assert pd.read_parquet("out")["prediction"].tolist() == pytest.approx(judge.predict(rows["caption"]))


def test_json_and_plain_lines_keep_their_format():
    records = [
        {"n": 2**70 + row, "caption": text, "meta": {"tags": ["é", None]}} for row, text in enumerate(captions())
    ]
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines))
    Path("b.jsonl.zst").write_bytes(pa.compress(lines, "zstd", asbytes=True))
    Path("c.json").write_text(json.dumps({"info": "coco", "annotations": records}))
    Path("d.txt").write_text("\n".join(captions()) + "\n")
    clean("a.jsonl.gz", "b.jsonl.zst", "c.json", "d.txt")
    unpacked = [gzip.decompress(visible()["a.jsonl.gz"]), pa.input_stream("out/b.jsonl.zst").read()]
    document = json.loads(visible()["c.json"])
    for written in [*([*map(json.loads, text.splitlines())] for text in unpacked), document["annotations"]]:
        assert [{key: each[key] for key in records[0]} for each in written] == list(compress(records, kept()))
        assert [each["prediction"] for each in written] == list(compress(KINDS * 2, kept()))
    assert document["info"] == "coco" and Path("out/d.txt").read_text().splitlines() == [*compress(captions(), kept())]
    with pytest.raises(InputError, match="no place for a verdict"):
        run("predict", "d.txt", "--judge", "fast", "-o", "all/")
    assert not visible("all")


def test_a_record_with_several_captions_goes_if_any_is_unwanted():
    person, machine = captions(2)
    pq.write_table(
        pa.table({"id": [0, 1, 2, 3], "captions": [[person] * 2, [person, machine], [], [person]]}), "a.parquet"
    )
    clean("a.parquet")
    assert pq.read_table("out/a.parquet", columns=["id", "prediction"]).to_pydict() == {
        "id": [0, 2, 3],
        "prediction": ["human", "", "human"],
    }


def test_one_file_holds_the_kept_rows_of_all_shards():
    write_shards(Path("in"), 2)
    Path("in/more.jsonl").write_text(json.dumps({"id": "x", "caption": captions()[1], "extra": 1}))
    for name in ("all.csv", "all.parquet"):
        run("predict", "in", "--judge", "fast", "--keep", "machine", "-o", name)
    expected = [*map(str, compress(range(24), kept(24, "machine"))), "x"]
    assert pd.read_csv("all.csv")["id"].tolist() == pd.read_parquet("all.parquet")["id"].tolist() == expected


def test_only_this_job_s_own_output_counts_as_done():
    write_shards(Path("in"))
    clean("in")
    first, written = visible(), os.stat("out/001.parquet").st_mtime_ns
    Path("out/000.parquet").unlink()
    Path("out/002.parquet").write_bytes(b"cut short")
    again = clean("in").stderr
    assert "Wrote 2 of 3" in again and "Kept 24 of 36" in again
    assert visible() == first and os.stat("out/001.parquet").st_mtime_ns == written

    for words in (
        ["--keep", "machine"],
        ["--prior", 0.1],
        ["--max-fpr", 0.05],
        ["--explain"],
        ["--declined", "drop"],
        [],
    ):
        before = visible()
        with pytest.raises(InputError, match=r"holds 3 shards.*--overwrite"):
            clean("in", *words)
        assert visible() == before and "Wrote 3 of 3" in clean("in", *words, "--overwrite").stderr
    assert visible() == first

    # Another input of the same size and date.
    before = os.stat("in/000.parquet")
    Path("in/000.parquet").write_bytes(Path("in/000.parquet").read_bytes().replace(b"m0", b"n0"))
    os.utime("in/000.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "Wrote 1 of 3" in clean("in", "--overwrite").stderr
    assert pq.read_table("out/000.parquet")["model"][0].as_py() == "n0"

    judge = judges.load("fast")
    for threshold in (0.6, 0.7):
        judge._state["threshold"] = threshold
        judge.save("mine.judge")
        assert "Wrote 3 of 3" in clean("in", "--judge", "mine.judge", "--overwrite").stderr


@pytest.mark.parametrize("output", ["out/", "out.csv", "out.parquet"])
def test_a_broken_shard_stops_the_run_or_is_listed(output):
    write_shards(Path("in"))
    Path("in/001.parquet").write_bytes(Path("in/001.parquet").read_bytes()[:-50])
    with pytest.raises(InputError, match=r"001\.parquet is not a readable"):
        clean("in", output=output)
    assert list(visible()) == ["000.parquet"] if output == "out/" else os.listdir() == ["in"]
    with pytest.warns(UserWarning, match=r"001\.parquet is not a readable"):
        clean("in", "--on-error", "skip", output=output)
    ids = (pd.read_csv if output == "out.csv" else pd.read_parquet)(output)["id"]
    assert set(ids // 12) == {0, 2}
    with pytest.raises(InputError, match="No shard could be judged"):
        clean("in", "--on-error", "skip", "--caption-column", "absent", "--overwrite", output=output)


@pytest.mark.parametrize(
    ("words", "output", "message"),
    [
        (["in"], "in/", "write into the input"),
        (["in"], "in/clean/", "write into the input"),
        (["in/*.parquet"], "link", "write over the input"),
        (["in/*.parquet"], "in/001.parquet", "write over"),
        (["in"], "other/", "no record of it"),
        (["in", "other"], "out/", "2 inputs are named"),
        (["in"], "mine.zarr/", "a store"),
        (["in"], "out.tar", "writes CSV or Parquet"),
        (["in", "--keep", "people"], "out/", "--keep takes human or machine"),
        (["--text", "a dog"], "out/", "no shards"),
    ],
)
def test_nothing_of_the_user_s_is_written_over(words, output, message):
    write_shards(Path("in")), write_shards(Path("other")), Path("link").symlink_to("in")
    before = visible(".")
    with pytest.raises(InputError, match=message):
        clean(*words, output=output)
    assert visible(".") == before


def test_an_output_outlives_its_input_and_a_folder_has_one_writer():
    write_shards(Path("in"))
    clean("in")
    before = visible()
    Path("in/001.parquet").unlink()
    with pytest.warns(UserWarning, match=r"001\.parquet"):
        clean("in/{000..002}.parquet", "--on-error", "skip")
    with FileLock("out/.embedstore/lock"), pytest.raises(embedstore.StoreBusyError, match="another job is writing"):
        clean("in", "--prior", 0.1)
    assert visible() == before


@pytest.mark.slow
def test_a_killed_run_leaves_whole_shards_and_no_process_and_resumes():
    write_shards(Path("in"), 60, 300)
    program = (
        "from judges.curating import _judging; from embedstore_cli.main import main; "
        "_judging._BYTES_WORTH_PROCESSES, _judging.cpu_count = 0, lambda: 2; main()"
    )
    process = psutil.Popen(
        [sys.executable, "-c", program, "predict", "in", "--judge", "fast", "--keep", "human", "-o", "out/"],
        stderr=subprocess.PIPE,
    )
    while len(list(Path("out").glob("*.parquet"))) < 5 and process.poll() is None:
        time.sleep(0.002)
    assert len(process.children()) >= 2
    process.kill()
    # The pipe closes only when every worker has gone.
    process.communicate(timeout=60)
    assert 5 <= len(visible()) < 60 and all(len(pq.read_table(f"out/{name}")) == 200 for name in visible())
    assert "were done already" in clean("in").stderr
    clean("in", output="fresh/")
    assert visible() == visible("fresh") and not os.path.exists("out/.embedstore/.drafts")


@pytest.mark.slow
def test_processes_and_a_dask_cluster_give_what_one_process_does(monkeypatch):
    distributed = pytest.importorskip("distributed")
    write_shards(Path("in"), 5)
    Path("in/002.parquet").write_bytes(b"<html>404</html>")

    def outputs(name, *words):
        words = ["in", "--on-error", "skip", *words]
        with pytest.warns(UserWarning, match=r"002\.parquet|no verdict"):
            clean(*words, output=f"{name}/"), clean(*words, output=f"{name}.csv")
            found = json.loads(run("audit", *words, "--sample", 30, "--by", "model", "--json").stdout)
        return visible(name), Path(f"{name}.csv").read_bytes(), found | {"skipped": len(found["skipped"])}

    expected = outputs("plain")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, scheduler_kwargs={"dashboard": False}, **local) as cluster:
        assert outputs("cluster", "--scheduler", cluster.scheduler_address) == expected
        assert sum(cluster.scheduler.task_prefixes["lambda"].state_counts.values())
    monkeypatch.setattr(_judging, "_BYTES_WORTH_PROCESSES", 0)
    monkeypatch.setattr(_judging, "cpu_count", lambda: 2)
    # With another thread running, the workers are started anew, and not forked.
    with ThreadPoolExecutor(1) as thread, pytest.warns(UserWarning, match=r"002\.parquet"):
        found = json.loads(thread.submit(judges.audit, "in", sample=30, by="model", on_error="skip").result().to_json())
    assert found | {"skipped": 1} == expected[2]


@pytest.mark.parametrize("output", ["out/", "out.parquet"])
def test_types_that_arrow_cannot_filter_or_cast_are_kept(output):
    photos = [[{"bytes": bytes([row]), "path": None}] * 2 for row in range(12)]
    table = pa.table({"TEXT": captions(), "images": photos, "note": pa.array(list("abcdefghijkl"), pa.string_view())})
    try:
        pq.write_table(table, "0.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow writes no string views")
    assert clean("0.parquet", output=output).exit_code == 0
    written = pq.read_table("out/0.parquet" if output == "out/" else output).drop_columns(VERDICTS)
    assert written.to_pylist() == list(compress(table.to_pylist(), kept()))


def test_shards_go_to_a_folder_although_its_slash_was_left_out():
    clean(write_shards(Path("in"), 2), output="out")
    assert sorted(visible()) == ["000.parquet", "001.parquet"]


def test_what_another_job_left_in_the_folder_is_named():
    for name in ("a.csv", "b.csv"):
        pd.DataFrame({"caption": ["a dog on a sofa"]}).to_csv(name, index=False)
    clean("a.csv", "b.csv")
    assert "also holds 1 from other inputs" in clean("a.csv").stderr
    with pytest.warns(UserWarning, match=r"the first: b\.csv"):
        clean("a.csv", "--max-fpr", 0.05, "--overwrite")
    Path("out/b.csv").unlink()
    assert "also holds" not in clean("a.csv", "--max-fpr", 0.05).stderr


def test_ids_and_splits_that_are_in_no_column_are_kept():
    Path("in").mkdir()
    frame = pd.DataFrame({"caption": captions()}, pd.RangeIndex(100, 124, 2, name="id"))
    for split in ("train", "test"):
        frame.to_parquet(f"in/{split}-0.parquet", row_group_size=5)
    clean("in")
    clean("in", output="all.parquet")
    shard = pd.read_parquet("out/test-0.parquet")
    assert 0 < len(shard) < len(frame) and shard["caption"].equals(frame["caption"][shard.index])
    whole = pq.read_table("all.parquet").to_pydict()
    assert whole["id"] == list(shard.index) * 2 and whole["split"] == ["test"] * len(shard) + ["train"] * len(shard)


def test_half_an_emoji_does_not_cost_its_shard():
    records = [{"caption": "Grandma wins again \ud83d", "title": "\udc36"}, {"caption": "\U0001f436 \\ud83d"}]
    Path("a.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    run("predict", "a.jsonl", "--judge", "fast", "-o", "out/")
    written = map(json.loads, Path("out/a.jsonl").read_text().splitlines())
    assert [{key: row[key] for key in row.keys() - set(VERDICTS)} for row in written] == records
    run("predict", "a.jsonl", "--judge", "fast", "-o", "a.csv")
    assert pd.read_csv("a.csv")["caption"].tolist() == ["Grandma wins again \ufffd", records[1]["caption"]]
    with pytest.raises(InputError, match="half a character"):
        embedstore.read_table("a.jsonl")
