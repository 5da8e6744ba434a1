"""Small data sets, written as their publishers write them, by other code than ours."""

import gzip
import io
import json
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from embedstore.table._inputs import Inputs
from embedstore.table._reading import read_pieces
from embedstore.table.formats._base import ReadOptions

CASES = Path(__file__).parents[1] / "fixtures/cases"


def load_table(data, encoding=None, stored=None):
    return Inputs(data, encoding=encoding).table(stored)


def read_chunks(data, size=20_000, **options):
    return read_pieces(data, ReadOptions(chunk_size=size, **options))


def png(shade):
    data = io.BytesIO()
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(data, "PNG")
    return data.getvalue()


def write_tar(path, members, form=tarfile.PAX_FORMAT):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=form) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 1.5
            tar.addfile(member, io.BytesIO(data))
    return path


def webdataset(path, shades):
    """Every shard numbers its samples from 0."""
    members = {}
    for key, shade in enumerate(shades):
        members[f"{key:03}.png"] = png(shade)
        members[f"{key:03}.json"] = json.dumps({"caption": f"shade {shade}", "url": f"http://a.invalid/{shade}.png"})
        members[f"{key:03}.txt"] = f"shade {shade}"
    return write_tar(path, members)


def hugging_face(path, shades, name=lambda row: f"{row}.png"):
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    images = pa.array([{"bytes": png(shade), "path": name(row)} for row, shade in enumerate(shades)], kind)
    pq.write_table(pa.table({"image": images, "text": [f"shade {s}" for s in shades]}), path, row_group_size=2)
    return path


def compress(path, suffix):
    """Replace a file by its compressed copy, in two frames, as parallel compressors write it."""
    data = path.read_bytes()
    pack = gzip.compress if suffix == ".gz" else lambda part: pa.compress(part, "zstd", asbytes=True)
    (packed := Path(f"{path}{suffix}")).write_bytes(pack(data[:10]) + pack(data[10:]))
    path.unlink()
    return packed
