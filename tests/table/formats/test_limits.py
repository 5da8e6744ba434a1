import json
import struct
import zlib

import openpyxl
import pytest

from embedstore import InputError
from embedstore.table.formats import _excel as excel
from embedstore.table.photos import find_photo, thumbnail
from embedstore.table.reading import read_chunks, read_table
from tests.pca.samples import peak_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "unit", "message"),
    [
        ("deep.json", "", "[", "nested"),
        ("deep.jsonl", '{"caption": "a"}\n' + "[" * 200_000 + "\n", "\n", "nested"),
        ("endless.csv", "caption\n", "a", "line 2 is over the limit of 16,777,216"),
        ("unclosed.csv", 'caption\n"', "a\n", "line 2: a cell is over the limit of 131,072"),
    ],
    ids=["json", "jsonl", "line", "quote"],
)
def test_a_file_past_a_limit_is_refused_without_being_held(tmp_path, name, start, unit, message):
    (path := tmp_path / name).write_text(start + unit * (60_000_000 // len(unit)))

    def refused():
        with pytest.raises(InputError, match=message):
            read_table(path, encoding="utf-8")

    assert peak_bytes(refused) < 40e6
    path.unlink()


def test_the_caption_limit_is_exact(tmp_path):
    (path := tmp_path / "t.json").write_text(json.dumps(["a", "a" * 131_072]))
    assert len(read_table(path)) == 2
    path.write_text(json.dumps(["a", "a" * 131_073]))
    with pytest.raises(InputError, match="record 2: the caption has 131,073 characters"):
        read_table(path)


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    openpyxl.Workbook().save(tmp_path / "t.xlsx")
    monkeypatch.setattr(excel, "WORKBOOK_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to"):
        read_table(tmp_path / "t.xlsx")


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    parts = [b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0), b"IDAT"]
    chunks = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    with pytest.raises(InputError, match=r"a.png: it is over the limit of 178,956,970 pixels"):
        thumbnail(find_photo("a.png", [tmp_path]), 8)


@pytest.mark.slow
def test_chunks_hold_a_fraction_of_a_long_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("caption\n" + f"{'a' * 5000}\n" * 4000)
    sizes = []
    peak = peak_bytes(lambda: sizes.extend(len(chunk.rows) for chunk in read_chunks(path, 200, encoding="utf-8")))
    assert (sizes, peak < path.stat().st_size / 4) == ([200] * 20, True)
