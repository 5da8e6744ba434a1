"""Data sets of many files: which are read, under what names, and how much of each."""

import io
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embedstore
from embedstore import InputError, read_table
from embedstore.table import _files as files
from embedstore.table._reading import find_shards
from tests.table.samples import CASES, compress, hugging_face, load_table, read_chunks, webdataset, write_tar


def touch(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("present", "source", "expected"),
    [
        ("1.tar 0.tar 0.parquet 0_stats.json README.md", "", "0.tar 1.tar"),
        ("0.tar 0.parquet 0_stats.json", "*", "0.tar"),
        ("0.tar 0.parquet", "*.parquet", "0.parquet"),
        (
            "data/a.parquet data/b.jsonl.zst teaser.png .cache/c.csv dataset_infos.json",
            "",
            "data/a.parquet data/b.jsonl.zst",
        ),
        ("a.json b.json _SUCCESS", "", "a.json b.json"),
        ("x/0.csv y/z/0.csv 0.tsv", "**/*.csv", "x/0.csv y/z/0.csv"),
        ("x1/0.csv x2/0.csv y/0.csv", "x*", "x1/0.csv x2/0.csv"),
        ("08.tar 09.tar 10.tar 11.tar", "{09..10}.tar", "09.tar 10.tar"),
        ("a[1].csv a1.csv", "a[1].csv", "a[1].csv"),
        ("x[1]/a.csv", "x[1]/*.csv", "a.csv"),
    ],
)
def test_which_files_are_shards(tmp_path, present, source, expected):
    touch(tmp_path, present)
    shards = find_shards(tmp_path / source)
    assert [shard.name for shard in shards] == expected.split()
    assert all(shard.path == shard.folder / shard.name and shard.path.is_file() for shard in shards)


@pytest.mark.parametrize("source", ["", "*", "**/*.parquet"])
def test_a_store_among_the_shards_is_not_one_of_them(tmp_path, source):
    rows = pd.DataFrame({"caption": ["a dog", "a bus"]})
    rows.to_parquet(tmp_path / "0.parquet")
    for name in ("s.zarr", "s.h5"):
        embedstore.create(tmp_path / name, rows)
    assert read_table(tmp_path / source)["caption"].tolist() == ["a dog", "a bus"]


def test_nothing_is_passed_over_in_silence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "a.csv b.json")
    with pytest.warns(UserWarning, match="b.json is not read"):
        find_shards(".")
    assert [shard.name for shard in find_shards("*.csv")] == ["a.csv"]
    with pytest.raises(InputError, match=r"No file matches \*.tar"):
        find_shards("*.tar")
    webdataset(tmp_path / "0.tar", [1])
    with pytest.raises(InputError, match=r"Cannot read 1.tar"):
        read_table("{0..1}.tar")


@pytest.mark.parametrize("suffix", [".gz", ".zst"])
@pytest.mark.parametrize("form", ["csv", "jsonl", "json", "parquet", "txt", "tar"])
def test_compressed_files_read_as_plain_ones(tmp_path, form, suffix):
    rows, path = pd.DataFrame({"caption": [f"café {n}" for n in range(300)]}), tmp_path / f"blip.{form}"
    {
        "csv": lambda: rows.to_csv(path, index=False),
        "jsonl": lambda: rows.to_json(path, orient="records", lines=True),
        "json": lambda: rows.to_json(path, orient="records"),
        "parquet": lambda: rows.to_parquet(path),
        "txt": lambda: path.write_text("\n".join(rows.caption), "utf-8"),
        "tar": lambda: write_tar(path, {f"{n}.txt": text for n, text in enumerate(rows.caption)}),
    }[form]()
    path = compress(path, suffix)
    assert read_table(machine=path).equals(rows.assign(label="machine", source="blip"))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"blip.{form}{suffix} is damaged or cut short"):
        read_table(path)


def test_shards_stack_with_their_splits_and_an_empty_one_is_no_fault(tmp_path):
    laion = pa.table({"SAMPLE_ID": [7], "URL": ["http://a.invalid/1.jpg"], "TEXT": ["a dog"], "NSFW": ["UNLIKELY"]})
    for name, table in {"test-0": laion, "train-0": laion[:0], "train-1": laion}.items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    table = load_table(tmp_path)
    assert table.rows.to_dict("list") == {
        "image": ["http://a.invalid/1.jpg"] * 2,
        "caption": ["a dog"] * 2,
        "SAMPLE_ID": [7, 7],
        "NSFW": ["UNLIKELY"] * 2,
        "split": ["test", "train"],
    }
    assert table.where(1).endswith("train-1.parquet, row 1")
    assert [note.partition(".parquet")[2] for note in table.notes] == [
        " and 1 more (Parquet): 2 rows; image from 'URL'; caption from 'TEXT'"
    ]
    assert pd.concat([chunk.rows for chunk in read_chunks(tmp_path / "*")], ignore_index=True).equals(table.rows)


def test_img2datasets_folder_gives_the_rows_of_its_tars():
    rows = read_table(CASES / "webdataset-tar/out")
    assert rows.equals(read_table(CASES / "webdataset-tar/out/00000.tar"))
    assert rows.caption.tolist() == ["photo number 0", "photo number 2", ""]
    assert rows.image.tolist() == [f"00000.tar/00000000{n}.jpg" for n in (0, 2, 3)]
    assert rows.url[1] == "http://example.com/2.jpg"


@pytest.mark.parametrize("form", ["tar", "parquet"])
def test_captions_are_read_without_the_photos(tmp_path, monkeypatch, form):
    path, random = tmp_path / f"0.{form}", np.random.default_rng(0)
    photos, captions = [random.bytes(200_000) for _ in range(20)], [f"photo {n}" for n in range(20)]
    if form == "tar":
        write_tar(path, [pair for n in range(20) for pair in ((f"{n}.jpg", photos[n]), (f"{n}.txt", captions[n]))])
    else:
        images = [{"bytes": photo, "path": None} for photo in photos]
        pq.write_table(pa.table({"image": images, "text": captions}), path)
    sizes = []

    class Counted(io.FileIO):
        def readinto(self, buffer):
            sizes.append(super().readinto(buffer))
            return sizes[-1]

    monkeypatch.setattr(files, "open_raw", lambda path: io.BufferedReader(Counted(path), 4096))
    assert read_table(path).caption.tolist() == captions
    assert 0 < sum(sizes) < path.stat().st_size / 10


def test_a_shard_is_read_in_chunks_that_know_their_records(tmp_path):
    table = pa.table({"url": list("abc"), "text": [["a", "b"], [], ["c"]], "site": list("xyz"), "size": [1, 2, 3]})
    pq.write_table(table, tmp_path / "0.parquet")
    chunks = list(read_chunks(find_shards(tmp_path)[0], 2, only=["caption", "site"]))
    assert [chunk.lines.tolist() for chunk in chunks] == [[1, 1], [3]]
    assert chunks[1].rows.to_dict("list") == {"caption": ["c"], "site": ["z"]}
    (only,) = read_chunks(find_shards(hugging_face(tmp_path / "1.parquet", [5]))[0], only=["caption"])
    assert only.rows.to_dict("list") == {"caption": ["shade 5"]}


def test_a_shard_may_be_named_like_a_licence_or_a_data_sets_notes(tmp_path):
    touch(tmp_path, "LICENSE.txt license_plates.json dataset_0.json dataset_info.json")
    assert [shard.name for shard in find_shards(tmp_path)] == ["dataset_0.json", "license_plates.json"]


@pytest.mark.parametrize(
    ("present", "warning"),
    [
        ("shards/0.tar metadata/0.parquet", "both tars and tables"),
        ("0.tar metadata.csv", "those that metadata.csv lists"),
        ("0.jsonl 1.jsonl.xz", "1.jsonl.xz is not read"),
    ],
)
def test_rows_that_may_be_missed_or_counted_twice_are_pointed_out(tmp_path, present, warning):
    touch(tmp_path, present)
    with pytest.warns(UserWarning, match=warning):
        find_shards(tmp_path)


def test_a_folder_that_cannot_be_listed_is_not_passed_over(tmp_path, monkeypatch):
    def scandir(path):
        if path.endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return allowed(path)

    touch(tmp_path, "0.tar private/1.tar")
    allowed = os.scandir
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Cannot list .*private"):
        patch.setattr(os, "scandir", scandir)
        find_shards(tmp_path)


def test_hugging_faces_copy_of_a_webdataset_and_its_lists_of_objects(tmp_path):
    pq.write_table(pa.table({"__key__": ["0"], "txt": ["a dog"]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"sentences": [{"raw": ["a cat", "a bus"], "id": [1, 2]}]}), tmp_path / "1.parquet")
    assert read_table(tmp_path).caption.tolist() == ["a dog", "a cat", "a bus"]
