"""Reading a COCO annotations file of 600,000 captions, beside `json.load` of the same file."""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

from embedstore import read_table
from tests.benchmarks.timing import report, seconds

N_IMAGES, PER_IMAGE = 120_000, 5
WORDS = "a man woman dog sitting standing on in with of the table street next to large white plate holding people"


def write_annotations(path):
    """Made-up captions of COCO's length, with its fields, and shuffled as its annotations are."""
    random = np.random.default_rng(0)
    ids = random.choice(600_000, N_IMAGES, replace=False).tolist()
    images = [
        {
            "license": 1,
            "file_name": f"{number:012}.jpg",
            "coco_url": f"http://images.cocodataset.org/train2017/{number:012}.jpg",
            "height": 480,
            "width": 640,
            "date_captured": "2013-11-14 11:18:45",
            "flickr_url": f"http://farm9.staticflickr.com/8186/{number:010}_4e622c86ff_z.jpg",
            "id": number,
        }
        for number in ids
    ]
    words = np.array(WORDS.split(), object)
    captions = random.choice(words, (N_IMAGES * PER_IMAGE, 11)).tolist()
    owners = random.permutation(np.repeat(ids, PER_IMAGE)).tolist()
    annotations = [
        {"image_id": owner, "id": number, "caption": " ".join(caption) + "."}
        for number, (owner, caption) in enumerate(zip(owners, captions, strict=True))
    ]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))


def load(path):
    with path.open() as file:
        return json.load(file)


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_annotations(path := Path(folder, "captions.json"))
        rows = read_table(path)
        assert (len(rows), rows["image"].nunique()) == (N_IMAGES * PER_IMAGE, N_IMAGES)
        times = [(seconds(lambda: read_table(path)), seconds(lambda: load(path))) for _ in range(5)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    report(f"read_table of {len(rows):,} COCO captions", ours, "json.load", theirs, 1 / 3)
    print(f"That is {ours / theirs:.2f}x the time of json.load, of at most 3x.")


if __name__ == "__main__":
    main()
