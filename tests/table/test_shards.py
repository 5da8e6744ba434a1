"""Data sets of many files: which are read, under what names, and how much of each."""

import io
import json
import os
import warnings
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embedstore
from embedstore import InputError, read_table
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
        ("0.parquet _old/0.parquet x/_temporary/1.parquet @eaDir/0.parquet/x.csv", "", "0.parquet"),
        ("0.parquet _old/0.parquet", "**/*.parquet", "0.parquet"),
        ("0.parquet _old/1.parquet", "_old", "1.parquet"),
        ("_DSC1.jpg a.jpg @eaDir/a.jpg/thumb.jpg", "**/*.jpg", "_DSC1.jpg a.jpg"),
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

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda path, mode: io.BufferedReader(Counted(path), 4096))
        assert read_table(path).caption.tolist() == captions
    assert 0 < sum(sizes) < path.stat().st_size / 10


def test_a_shard_is_read_in_chunks_that_know_their_records(tmp_path):
    table = pa.table({"url": list("abc"), "text": [["a", "b"], [], ["c"]], "site": list("xyz"), "size": [1, 2, 3]})
    pq.write_table(table, tmp_path / "0.parquet")
    chunks = list(read_chunks(find_shards(tmp_path)[0], 2, only=["caption", "site"]))
    assert [chunk.lines.tolist() for chunk in chunks] == [[1, 1], [2], [3]]
    assert chunks[2].rows.to_dict("list") == {"caption": ["c"], "site": ["z"]}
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


def test_a_nas_and_folders_that_were_set_aside_give_no_photos(tmp_path):
    touch(tmp_path, "cat/_1.jpg cat/@eaDir/_1.jpg/THUMB.jpg _old/2.jpg #recycle/3.jpg @ann/4.jpg")
    assert read_table(tmp_path).image.tolist() == ["@ann/4.jpg", "cat/_1.jpg"]


def test_partition_folders_are_columns_as_in_pyarrow(tmp_path):
    rows = pa.table({"caption": list("abc"), "year": [2020, None, 7], "model": ["a/b c", "blip", "007"]})
    pq.write_to_dataset(rows, tmp_path, ["year", "model"])
    expected = rows.rename_columns(["caption", "year", "source"]).to_pylist()
    for data in (tmp_path, tmp_path / "*/*/*.parquet", list(tmp_path.rglob("*.parquet"))):
        assert (
            pa.Table.from_pandas(read_table(data).sort_values("caption"), preserve_index=False).to_pylist() == expected
        )
    assert next(read_chunks(tmp_path, only=["caption", "year"])).rows.to_dict("list") == {
        "caption": ["a"],
        "year": [2020],
    }


@pytest.mark.parametrize("source", ["", "t", "t/*/*.parquet", "t/day=1/0.parquet"])
@pytest.mark.parametrize(("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_table_with_a_log_of_deletions_is_refused_by_name(tmp_path, source, log, kind):
    touch(tmp_path / "t", f"day=1/0.parquet {log}")
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match=f"t is an? {kind} table"):
        find_shards(tmp_path / source)


def test_classes_have_the_names_in_each_files_footer(tmp_path):
    for number, names in enumerate([["cat", "dog"], ["dog", "cat"]]):
        about = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = pa.table({"text": list("abcd"), "label": [0, 1, -1, None]}, metadata={"huggingface": json.dumps(about)})
        pq.write_table(table, tmp_path / f"{number}.parquet")
    assert read_table(tmp_path).label.tolist() == ["cat", "dog", "", "", "dog", "cat", "", ""]


@pytest.mark.slow
def test_classes_in_lists_and_objects_have_their_names_too(tmp_path):
    import datasets

    kind = datasets.ClassLabel(names=["cat", "dog"])
    features = datasets.Features(text=datasets.Value("string"), tags=datasets.Sequence(kind), about={"kind": kind})
    cells = {"text": ["a", "b"], "tags": [[1, 0], []], "about": [{"kind": 1}, {"kind": 0}]}
    datasets.Dataset.from_dict(cells, features).to_parquet(tmp_path / "0.parquet")
    rows = read_table(tmp_path, columns={"label": "about.kind"})
    assert (rows.label.tolist(), rows.tags.tolist()) == (["dog", "cat"], ['["dog", "cat"]', "[]"])


@pytest.mark.parametrize("notes", ["{broken", '{"info": null}'])
def test_a_footer_that_names_no_classes_does_no_harm(tmp_path, notes):
    table = pa.table({"text": ["a"], "label": [1], "time": pa.array([1], pa.time64("ns"))})
    pq.write_table(table.replace_schema_metadata({"huggingface": notes}), tmp_path / "0.parquet")
    assert read_table(tmp_path).label.tolist() == [1]


def test_far_off_dates_keep_their_value(tmp_path):
    dates, far = [datetime(9999, 12, 31), datetime(1503, 1, 1)], pa.array([400 * 10**9, 0], pa.timestamp("s"))
    table = pa.table({"caption": ["a", "b"], "date": pa.array(dates, pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "0.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(tmp_path / "0.parquet").date.tolist() == dates
    nested = pa.ListArray.from_arrays([0, 1, 2], pa.StructArray.from_arrays([far], ["taken"]))
    pq.write_table(table.append_column("exif", nested), tmp_path / "1.parquet")
    assert "14645-06-30" in read_table(tmp_path / "1.parquet").exif[0]


def test_metadata_files_are_found_at_any_depth(tmp_path):
    for folder in ("test/dog", "train/cat"):
        touch(tmp_path, f"{folder}/1.png")
        (tmp_path / folder / "metadata.csv").write_text(f"file_name,text\n1.png,{folder}")
    expected = [["test/dog/1.png", "test/dog", "test"], ["train/cat/1.png", "train/cat", "train"]]
    assert read_table(tmp_path).to_numpy().tolist() == expected


def test_a_subfolder_or_a_partition_is_a_split_only_if_it_is_named_so(tmp_path):
    for name in ("photos/images/metadata.csv", "logs/env=dev/0.csv", "logs/env=test/0.csv"):
        touch(tmp_path, name)
        (tmp_path / name).write_text("file_name,text\n1.png,a dog")
    assert [list(read_table(tmp_path / name))[2:] for name in ("photos", "logs")] == [[], ["env"]]
