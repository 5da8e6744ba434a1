"""`audit` and filtering over many shards, beside the judge in memory, a fastText script and `cp`.

python -m tests.benchmarks.curating [--rows 10000000] [--samples 40000] [--only parquet|tars] [--folder DIR]
"""

import argparse
import io
import json
import multiprocessing
import os
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import judges
from embedstore._arrays.threads import cpu_count
from tests.benchmarks.timing import DATA, run_measured, seconds

COMMAND = [sys.executable, "-c", "from embedstore_cli.main import main; main()"]
SHARDS = 100
TARS = 8


def short_captions():
    rows = pd.read_parquet(DATA / "modern" / "captions.parquet").query("language == 'en' and label != 'mixed'")
    rows = rows[rows["caption"].str.split().str.len().between(6, 20)]
    return rows.assign(caption=rows["caption"].str.split().str.join(" ").str.rstrip(" .")).drop_duplicates("caption")


def write_parquet_shards(folder, n_rows):
    """Distinct captions: each is a real one with another real word at its end, and no pair comes twice."""
    captions = pa.array(short_captions()["caption"].tolist())
    words = pc.unique(pc.list_flatten(pc.utf8_split_whitespace(captions)))
    pairs = np.random.default_rng(0).choice(len(captions) * len(words), n_rows, replace=False)
    folder.mkdir()
    for number, own in enumerate(np.split(pairs, SHARDS)):
        text = pc.binary_join_element_wise(captions.take(own // len(words)), words.take(own % len(words)), " ")
        urls = pc.binary_join_element_wise("https://example.com/", pa.array(own).cast(pa.string()), ".jpg", "")
        pq.write_table(pa.table({"SAMPLE_ID": own, "URL": urls, "TEXT": text}), folder / f"{number:05}.parquet")


def write_tars(folder, n_samples, photo_bytes):
    """Tars as img2dataset writes them, with a pax header before each member. Random bytes stand for the photos."""
    rng, captions = (
        np.random.default_rng(0),
        short_captions()["caption"].sample(n_samples // TARS, replace=True, random_state=0),
    )
    folder.mkdir()
    with tarfile.open(folder / "00000.tar", "w") as tar:
        for key, caption in enumerate(captions):
            about = {
                "key": f"{key:09}",
                "caption": caption,
                "url": f"https://example.com/{key}.jpg",
                "status": "success",
            }
            for extension, content in [
                ("jpg", rng.bytes(photo_bytes)),
                ("json", json.dumps(about).encode()),
                ("txt", caption.encode()),
            ]:
                header = tarfile.TarInfo(f"{key:09}.{extension}")
                header.size, header.mtime = len(content), time.time()
                tar.addfile(header, io.BytesIO(content))
    for number in range(1, TARS):
        shutil.copy(folder / "00000.tar", folder / f"{number:05}.tar")


def fasttext_flags(path):
    """The script that a curator would write: read the captions, normalise them in Arrow, and count the flags."""
    text = pc.utf8_lower(pq.read_table(path, columns=["TEXT"])["TEXT"])
    labels, _ = fasttext_flags.model.predict(pc.replace_substring_regex(text, r"[^\pL\pN ]+", " ").to_pylist())
    return sum(label == ["__label__machine"] for label in labels)


def fasttext_seconds(files, scratch):
    import fasttext

    rows = short_captions()
    (scratch / "train.txt").write_text("\n".join("__label__" + rows["label"] + " " + rows["caption"].str.lower()))
    fasttext_flags.model = fasttext.train_supervised(
        str(scratch / "train.txt"), wordNgrams=2, bucket=200_000, verbose=0
    )
    with multiprocessing.get_context("fork").Pool(cpu_count()) as pool:
        return seconds(lambda: pool.map(fasttext_flags, files, 1))


def line(work, n_rows, taken, peak=None):
    memory = "" if peak is None else f"{peak / 1e6:,.0f} MB"
    print(f"| {work} | {taken:.1f} s | {n_rows / taken:,.0f} | {memory} |", flush=True)


def billion(work, n_rows, taken):
    """A row of the manual's table, with this rate carried forward."""
    hours = 1e9 / n_rows * taken / 3600
    cores = hours * cpu_count()
    print(f"billion: | {work} | {hours:.2g} h | {cores:.2g} | {cores / 64 * 60:.2g} min |", flush=True)


def parquet(scratch, n_rows):
    write_parquet_shards(scratch / "parquet", n_rows)
    files = sorted((scratch / "parquet").iterdir())
    tenth, n_tenth = files[: SHARDS // 10], n_rows // 10
    theirs = fasttext_seconds(tenth, scratch)
    judge, captions = judges.load("fast"), pq.read_table(tenth, columns=["TEXT"])["TEXT"].to_pylist()
    in_memory = seconds(lambda: judge.assess(captions), 3)
    line(f"`fast` on a list of {n_tenth:,} in memory", n_tenth, in_memory)
    line("pyarrow and fastText, a process for each core, a tenth of the shards", n_tenth, theirs)
    line("`audit`, a tenth of the shards", n_tenth, *run_measured([*COMMAND, "audit", *tenth]))
    taken, peak = run_measured([*COMMAND, "audit", scratch / "parquet"])
    line(f"`audit`, {n_rows:,} captions in {SHARDS} shards", n_rows, taken, peak)
    line(
        "`audit --sample 100000`", n_rows, *run_measured([*COMMAND, "audit", scratch / "parquet", "--sample", 100_000])
    )
    filtered = run_measured(filtering(scratch / "parquet", scratch / "clean"))
    line("`predict --keep human -o DIR/`", n_rows, *filtered)
    billion("`audit` of Parquet", n_rows, taken)
    billion("filtering Parquet", n_rows, filtered[0])
    print(
        f"audit runs at {10 * in_memory / taken:.0%} of the rate in memory, and {10 * theirs / taken:.1f}x the script's"
    )


def filtering(source, output):
    return [*COMMAND, "predict", source, "--judge", "fast", "--keep", "human", "-o", f"{output}/"]


def tars(scratch, n_samples, photo_bytes):
    source, output = scratch / "tars", scratch / "out"
    write_tars(source, n_samples, photo_bytes)
    size = sum(file.stat().st_size for file in source.iterdir())
    os.sync()
    copied = run_measured(["cp", "-r", "--reflink=never", source, output])[0]
    on_disk = copied + seconds(os.sync)
    shutil.rmtree(output)
    os.sync()
    taken, peak = run_measured(filtering(source, output))
    kept = sum(file.stat().st_size for file in output.glob("*.tar")) / size
    print(f"| {size / 1e9:.1f} GB, {photo_bytes // 1000} kB photos, {kept:.0%} kept ", end="")
    print(f"| {taken:.1f} s, {peak / 1e6:,.0f} MB | {on_disk:.1f} s ({on_disk / taken:.2f}x) ", end="")
    print(f"| {copied:.1f} s ({copied / taken:.2f}x) | {n_samples / taken:,.0f} |", flush=True)
    billion(f"filtering tars, which are {size / n_samples / 1000:.0f} TB", n_samples, taken)
    shutil.rmtree(source), shutil.rmtree(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--samples", type=int, default=160_000, help="of 25 kB; a quarter as many of 100 kB follow")
    parser.add_argument("--only", choices=["parquet", "tars"])
    parser.add_argument("--folder", help="where to write, which needs 10 GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        if options.only != "tars":
            print("| Work | Time | Captions a second | Peak memory |")
            parquet(Path(scratch), options.rows)
        if options.only != "parquet":
            print("| Tars | Filtering | `cp` and `sync` | `cp` alone | Samples a second |")
            tars(Path(scratch), options.samples, 25_000)
            tars(Path(scratch), options.samples // 4, 100_000)


if __name__ == "__main__":
    main()
