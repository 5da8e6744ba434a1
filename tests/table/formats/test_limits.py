import json
import struct
import subprocess
import sys
import zlib

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from embedstore import InputError, read_table
from embedstore.photos._photos import find_photo, thumbnail
from embedstore.table.formats import _base as base
from embedstore.table.formats import _json
from tests.pca.samples import peak_bytes
from tests.table.samples import load_table, read_chunks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "unit", "message"),
    [
        ("deep.json", "", "[", "nested"),
        ("deep.jsonl", '{"caption": "a"}\n' + "[" * 200_000 + "\n", "\n", "nested"),
        ("endless.csv", "caption\n", "a", "line 2 is over the limit of 16,777,216"),
        ("unclosed.csv", 'caption\n"', "a\n", "line 2: .*limit.*131072"),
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


def test_formatted_cells_in_the_last_column_cost_nothing(tmp_path):
    book = openpyxl.Workbook()
    for row, text in enumerate(["caption", *"abc" * 100], 1):
        book.active.cell(row, 1, text)
        book.active.cell(row, 16_384).number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx")[:2].to_dict("list") == {"caption": ["a", "b"]}
    assert peak_bytes(lambda: read_table(tmp_path / "t.xlsx")) < 300 * 16_384


@pytest.mark.parametrize("nested", [False, True])
def test_a_tiny_parquet_file_of_long_captions_is_not_unpacked(tmp_path, nested):
    captions = pa.DictionaryArray.from_arrays([0] * 1000 + [1] * 20_000, ["a", "a" * 200_000])
    captions = pa.ListArray.from_arrays(range(len(captions) + 1), captions) if nested else captions
    pq.write_table(pa.table({"caption": captions}), tmp_path / "t.parquet", compression="zstd", store_schema=False)
    with pytest.raises(InputError, match="row 1001: the caption has 200,000 characters") as refusal:
        read_table(tmp_path / "t.parquet")
    # Unpacked, the column has 4 GB. The traceback still holds what was decoded.
    assert refusal.traceback and pa.total_allocated_bytes() < 5e8


@pytest.mark.slow
def test_a_long_json_list_is_read_a_record_at_a_time(tmp_path, monkeypatch):
    records = [{"image_id": number, "caption": f"a dog, [{number}]"} for number in range(20_000)]
    (path := tmp_path / "t.json").write_text(text := json.dumps(records, indent=1))
    whole, whole_peak = read_table(path), peak_bytes(lambda: list(read_chunks(path, 500, encoding="utf-8")))
    monkeypatch.setattr(_json, "_WHOLE_CHARACTERS", 0)
    assert read_table(path).equals(whole)
    assert peak_bytes(lambda: list(read_chunks(path, 500, encoding="utf-8"))) < whole_peak
    for damaged in (text[:-1], text[:-9], text + "]", text[:-1] + ",]"):
        path.write_text(damaged)
        with pytest.raises(InputError, match=r"line 80\d{3}, column \d+ is not valid JSON"):
            read_table(path, encoding="utf-8")


def test_the_pieces_of_one_file_keep_their_names(tmp_path, monkeypatch):
    monkeypatch.setattr(_json, "_WHOLE_CHARACTERS", 0)
    monkeypatch.setattr(base, "_RECORDS_AT_ONCE", 1)
    (tmp_path / "t.json").write_text(json.dumps([{"image": name, "caption": "a"} for name in ("1", "01")]))
    assert read_table(tmp_path / "t.json").image.tolist() == ["1", "01"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_a_file_that_memory_cannot_hold_is_refused_for_that(tmp_path):
    (path := tmp_path / "t.json").write_text('{"data": [' + '{"a":[]},' * 3_000_000 + "{}]}")
    program = (
        "import resource, sys, psutil; from embedstore import read_table;"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200_000_000, -1));"
        "read_table(sys.argv[1], encoding='utf-8')"
    )
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert f"InputError: There is not enough memory to read {path}" in done.stderr


@pytest.mark.parametrize("last", ['{"caption": "z", "n": 9}', '{"caption": ["y", "z"], "n": null, "more": 1}'])
def test_a_long_file_is_read_in_parts_to_the_same_table(tmp_path, monkeypatch, last):
    (tmp_path / "t.jsonl").write_text("".join(f'{{"caption": "c{n}", "n": {n}}}\n\n' for n in range(6)) + last)
    whole = load_table(tmp_path / "t.jsonl")
    monkeypatch.setattr(base, "_RECORDS_AT_ONCE", 3)
    parts = load_table(tmp_path / "t.jsonl")
    assert parts.rows.equals(whole.rows) and parts.lines.tolist() == whole.lines.tolist()
