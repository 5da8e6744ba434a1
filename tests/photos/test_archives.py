"""Photos inside tars and Parquet files work as those on disk do. Each photo here is one shade of red."""

import tarfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tornado.web import StaticFileHandler

import embedstore
from embedstore import InputError
from embedstore.photos import _archives
from embedstore.photos._photos import find_photo, thumbnail
from tests.object_storage import web_server
from tests.table.samples import compress, hugging_face, png, webdataset, write_tar


def binary_column(path, shades):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {"caption": [f"shade {s}" for s in shades], "url": ["http://a.invalid"] * len(shades)}
    pq.write_table(pa.table({**columns, "jpg": [png(shade) for shade in shades]}), path)


WRITERS = {
    "tar": lambda stem, shades: webdataset(stem.with_suffix(".tar"), shades),
    "tar.zst": lambda stem, shades: compress(webdataset(stem.with_suffix(".tar"), shades), ".zst"),
    "parquet": lambda stem, shades: hugging_face(stem.with_suffix(".parquet"), shades),
    "parquet.gz": lambda stem, shades: compress(hugging_face(stem.with_suffix(".parquet"), shades), ".gz"),
    "no paths": lambda stem, shades: hugging_face(stem.with_suffix(".parquet"), shades, lambda row: None),
    "one path": lambda stem, shades: hugging_face(stem.with_suffix(".parquet"), shades, lambda row: "image.png"),
    "far paths": lambda stem, shades: hugging_face(stem.with_suffix(".parquet"), shades, "zip://../{}.png".format),
    "binary": lambda stem, shades: binary_column(stem.with_suffix(".parquet"), shades),
}


def shades_in(data, store, **options):
    store = embedstore.embed(data, store, "fake-photo", progress=False, **options)
    shades = store["fake-photo"][:][:, 0].astype(int).tolist()
    assert store.rows.caption.tolist() == [f"shade {shade}" for shade in shades]
    return shades


@pytest.mark.parametrize("form", WRITERS)
def test_a_store_grows_by_shards_whose_photos_share_their_names(tmp_path, form, encoded):
    data, store = tmp_path / "data", tmp_path / "s.zarr"
    WRITERS[form](data / "a/0", [1, 2, 3])
    assert shades_in(data, store) == [1, 2, 3]
    WRITERS[form](data / "b/0", [4, 2, 5])
    assert shades_in(data / "*/*", store) == shades_in(sorted(data.glob("*/*")), store) == [1, 2, 3, 4, 2, 5]
    assert encoded() == 5
    name = embedstore.open(store).rows.image[5]
    assert thumbnail(find_photo(name, [data]), 1).getpixel((0, 0)) == (5, 0, 0)


def test_one_parquet_file_keeps_the_names_that_it_gives_its_photos(tmp_path):
    first, second = (hugging_face(tmp_path / f"data/{n}.parquet", [n, n + 1]) for n in (1, 5))
    store = tmp_path / "s.zarr"
    assert shades_in(first, store) == [1, 2]
    assert shades_in(second, store) == shades_in(tmp_path / "data", store) == [1, 2, 5, 6]
    assert embedstore.open(store).rows.image.tolist() == ["0.png", "1.png", "5.parquet/0.png", "5.parquet/1.png"]


def test_rows_of_one_photo_keep_one_name(tmp_path):
    path = hugging_face(tmp_path / "t.parquet", [1, 1, 2, 3], lambda row: f"{row // 2}.png")
    assert embedstore.read_table(path).image.tolist() == ["0.png", "0.png", "t.parquet/row-3", "t.parquet/row-4"]


@pytest.mark.parametrize("images", ["", "0.tar"])
def test_another_table_may_name_the_photos_of_a_tar(tmp_path, images):
    webdataset(tmp_path / "0.tar", [7, 8, 9])
    rows = pd.DataFrame({"image": ["002.png", "1", "0.tar/000.png"], "caption": ["shade 9", "shade 8", "shade 7"]})
    assert shades_in(rows, tmp_path / "s.zarr", images=tmp_path / images) == [9, 8, 7]
    assert [find_photo(name, [tmp_path / images]) for name in ("1.tar/000.png", "other/0.tar/000.png")] == [None, None]


def test_bad_members_are_named_or_skipped_and_changed_ones_are_noticed(tmp_path):
    members = {"1.png": png(1), "1.txt": "shade 1", "2.png": "<html>", "2.txt": "shade 2", "3.txt": "shade 3"}
    path, store = write_tar(tmp_path / "0.tar", members), tmp_path / "s.zarr"
    with pytest.raises(InputError, match=r"0.tar.2.png: it is not an image"):
        shades_in(path, store)
    assert shades_in(path, store, on_error="skip") == [1]
    write_tar(path, members | {"2.png": png(2)})
    assert shades_in(path, store, on_error="skip") == [1, 2]
    write_tar(path, members | {"1.png": png(9), "2.png": png(2)})
    with pytest.raises(InputError, match="has changed since it was encoded"):
        shades_in(path, store, on_error="skip")


@pytest.mark.slow
def test_worker_processes_read_the_archives(tmp_path, cli):
    webdataset(tmp_path / "data/0.tar", range(20))
    hugging_face(tmp_path / "data/1.parquet", range(20, 40))
    cli("embed", tmp_path / "data", "-o", tmp_path / "s.zarr", "-f", "fake-photo", "--device", "cpu,cpu")
    assert embedstore.open(tmp_path / "s.zarr")["fake-photo"][:][:, 0].tolist() == list(range(40))


def test_a_row_with_a_list_of_photos_gives_its_first(tmp_path):
    lists = [[{"bytes": png(shade), "path": None} for shade in shades] for shades in ([1, 9], [2], [3, 8, 7])]
    pq.write_table(pa.table({"images": lists, "text": ["shade 1", "shade 2", "shade 3"]}), tmp_path / "0.parquet")
    with pytest.warns(UserWarning, match="several photos"):
        assert shades_in(tmp_path / "0.parquet", tmp_path / "s.zarr") == [1, 2, 3]


def test_neither_of_two_members_of_one_name_is_chosen(tmp_path):
    with tarfile.open(write_tar(tmp_path / "0.tar", {"1.png": png(1)}), "a") as tar:
        (tmp_path / "new").write_bytes(png(2))
        tar.add(tmp_path / "new", "./1.png")
    with pytest.raises(InputError, match=r"two members named '1.png'"):
        find_photo("0.tar/1.png", [tmp_path])
    with pytest.warns(UserWarning, match=r"0.tar has two members.*passed over"):
        assert find_photo("1.png", [tmp_path]) is None


@pytest.mark.parametrize("padding", [0, 30_000, 400_000, pytest.param(2_000_000, marks=pytest.mark.slow)])
def test_a_photo_in_a_remote_tar_costs_at_most_two_requests(tmp_path, monkeypatch, padding):
    members = {f"{n}.png": png(n) + bytes(padding) for n in range(40)} | {f"{n}.txt": f"shade {n}" for n in range(40)}
    write_tar(tmp_path / "0.tar", dict(sorted(members.items(), key=lambda member: int(member[0][:-4]))))
    requests = []
    monkeypatch.setattr(_archives, "_KEPT_BYTES", 0)  # as in a long job, which reads each photo twice
    monkeypatch.setattr(StaticFileHandler, "prepare", lambda handler: requests.append(handler.request.method))
    with web_server(tmp_path) as address:
        assert shades_in(f"{address}/0.tar", tmp_path / "s.zarr") == list(range(40))
    assert 0 < len(requests) <= 2 * 40
