"""Captions that the judge `fast` is sure of, and shards of them."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from embedstore_cli.main import commands

THINGS = ["dog", "truck", "bench", "horse", "boat", "fence", "chair"]
BY_A_PERSON = (
    "This is a {0}. There is a wall on the left. The wall is white. I can see two windows. There is a brown {0} on the "
    "right side. The floor is gray. There are {1} boxes on the floor. A man is next to the {0}. He has a blue shirt on."
)
BY_A_MACHINE = (
    "The image captures a serene scene featuring a {0}, creating a warm and inviting atmosphere. In the background, "
    "{1} vibrant flowers add a touch of charm, suggesting a peaceful setting. Overall, the composition conveys a sense "
    "of tranquility, highlighting the beauty of the {0} and its surroundings."
)
GERMAN = "Ein kleiner Hund schläft auf dem Sofa, während die Kinder im Garten spielen."
KINDS = ["human", "machine", "machine", "", "human", ""]


def captions(n=12, start=0):
    """Captions by a person, by a machine, in German and blank, in the order of KINDS."""
    texts = [BY_A_PERSON, BY_A_MACHINE, BY_A_MACHINE, GERMAN, BY_A_PERSON, ""]
    return [texts[row % 6].format(THINGS[row % 7], row) for row in range(start, start + n)]


def kept(n=12, keep="human"):
    """Declined captions stay only with people's."""
    return np.array([(KINDS[row % 6] or "human") == keep for row in range(n)])


def run(*words):
    return CliRunner().invoke(commands, [str(word) for word in words], catch_exceptions=False)


def write_shards(folder, count=3, n=12):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        ids = np.arange(number * n, (number + 1) * n)
        table = pa.table({"id": ids, "TEXT": captions(n, number * n), "model": [f"m{each % 2}" for each in ids]})
        pq.write_table(table, folder / f"{number:03}.parquet")
    return folder


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size, header.mtime, header.uname, header.mode = len(content), 1700000000.25, "bigdata", 0o444
            tar.addfile(header, io.BytesIO(content))


def samples(keys):
    """The members of a sample for each key, as img2dataset writes them."""
    return [
        [
            (f"{key}.jpg", key.encode() * 99),
            (f"{key}.json", json.dumps({"key": key}).encode()),
            (f"{key}.txt", text.encode()),
        ]
        for key, text in zip(keys, captions(len(keys)), strict=True)
    ]
