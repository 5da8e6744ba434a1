"""Reading the captions of shards, beside pyarrow and tarfile, and three awkward files under a cap on memory.

The argument is the number of Parquet rows, 10,000,000 by default. Times are CPU time, so a busy machine will do.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from embedstore.table._reading import read_pieces
from embedstore.table.formats._base import ReadOptions
from tests.benchmarks.reading import WORDS
from tests.table.samples import write_tar

SHARD_ROWS, TAR_SAMPLES, CAP_BYTES = 100_000, 10_000, 2_500_000_000
CAPPED = f"""
import resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, ({CAP_BYTES}, {CAP_BYTES}))
from embedstore import InputError, read_table
start = time.process_time()
try:
    outcome = f"{{len(read_table(sys.argv[1])):,}} rows"
except InputError as error:
    outcome = error
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{{time.process_time() - start:.2f}} s, {{int(peak) / 1000:.0f}} MB: {{outcome}}")
"""


def captions(count):
    return [" ".join(words) for words in np.random.default_rng(0).choice(np.array(WORDS.split(), object), (count, 11))]


def compare(title, folder, name, theirs):
    start = time.process_time()
    rows = sum(len(piece.rows) for piece in read_pieces(folder, ReadOptions(chunk_size=20_000, only=["caption"])))
    middle = time.process_time()
    assert rows == sum(theirs(path) for path in folder.iterdir())
    ours, other = middle - start, time.process_time() - middle
    print(f"{title}: {rows / ours:,.0f} rows/s; {name}: {rows / other:,.0f} rows/s; {other / ours:.2f}x", flush=True)


def parquet_shards(folder, n_rows):
    texts = pa.array(captions(SHARD_ROWS))
    for number in range(max(1, n_rows // SHARD_ROWS)):
        ids = pa.array(np.arange(SHARD_ROWS) + number * SHARD_ROWS).cast(pa.string())
        columns = {"URL": pc.binary_join_element_wise("http://a.invalid", ids, "/")}
        columns["TEXT"] = pc.binary_join_element_wise(texts, ids, " ")
        pq.write_table(pa.table(columns), folder / f"{number:05}.parquet")
    compare("Parquet", folder, "pyarrow", lambda path: len(pq.read_table(path, columns=["TEXT"], use_threads=False)))


def tar_shard(folder):
    members, photo = {}, bytes(20_000)
    for key, caption in enumerate(captions(TAR_SAMPLES)):
        members |= {
            f"{key:09}.jpg": photo,
            f"{key:09}.json": json.dumps({"caption": caption}),
            f"{key:09}.txt": caption,
        }
    write_tar(folder / "00000.tar", members)

    def with_tarfile(path):
        with tarfile.open(path) as tar:
            return len([tar.extractfile(member).read().decode() for member in tar if member.name.endswith(".txt")])

    compare("WebDataset tar", folder, "tarfile", with_tarfile)


def awkward_files(folder):
    book = openpyxl.Workbook()
    for row, text in enumerate(["caption", *["a dog"] * 2000], 1):
        book.active.cell(row, 1, text)
        book.active.cell(row, 16_384).number_format = "0.0"
    book.save(folder / "far.xlsx")
    long = pa.table({"caption": pa.DictionaryArray.from_arrays([0] * 20_000, ["a" * 200_000])})
    pq.write_table(long, folder / "long.parquet", compression="zstd", store_schema=False)
    records = ",".join(json.dumps({"image_id": key, "caption": text}) for key, text in enumerate(captions(SHARD_ROWS)))
    (folder / "list.json").write_text(f"[{','.join([records] * (300_000_000 // len(records)))}]")
    for path in sorted(folder.iterdir()):
        done = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True, check=True)
        print(f"{path.name} ({path.stat().st_size:,} bytes): {done.stdout.strip()}", flush=True)


def main(n_rows=10_000_000):
    for run in (lambda folder: parquet_shards(folder, n_rows), tar_shard, awkward_files):
        with tempfile.TemporaryDirectory() as folder:
            run(Path(folder))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
