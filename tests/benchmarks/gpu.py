"""Each encoder's whole job on a GPU (files in, store out), beside its ceilings and a plain float32 script.

The job's time includes planning and loading the model. The bare pass and the script are timed on a
sample, with the model loaded, and scaled.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import embedstore
from embedstore._arrays.threads import cpu_count
from embedstore.encoders._registry import requests
from embedstore.encoders.models._device import chosen_kernels
from embedstore.job._batches import batch_size
from embedstore.photos._photos import Photo, find_photo
from embedstore.text._captions import normalise
from tests import models

from . import scripts
from .timing import DATA, seconds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def many_captions(count):
    """Distinct captions of real lengths: real ones, with two words replaced at random."""
    real = [normalise(text).split() for text in pd.read_csv(DATA / "coco/captions.csv").caption.dropna()]
    real, random, made = [words for words in real if len(words) > 3], np.random.default_rng(0), {}
    vocabulary = sorted({word for words in real for word in words if word.isalpha()})
    while len(made) < count:
        for a, b, c in random.integers(0, [len(real), len(vocabulary), len(vocabulary)], (count, 3)).tolist():
            made[" ".join([vocabulary[b], *real[a][1:-1], vocabulary[c]])] = None
    return pd.DataFrame({"caption": list(made)[:count]})


def many_photos(count, folder):
    """Distinct files: the real photos, each with other bytes behind its end marker."""
    real = [file.read_bytes() for file in sorted((DATA / "coco/images").iterdir())]
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(real[number % len(real)] + str(number).encode())
    return pd.DataFrame({"image": [f"{number}.jpg" for number in range(count)]})


def on_device(work):
    def waited():
        with torch.inference_mode():
            work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    waited()
    return seconds(waited)


def bare_seconds(feature, table):
    """The network alone, in the job's precision and batches, on tensors that are on the card already."""
    encoder = requests([feature])[0].build(True).encoder
    model = encoder.load(DEVICE, "auto")
    if "caption" not in table:
        size = min(len(table), 4 * model.batch_tokens)
        batch = torch.randn(size, 224, 224, 3, device=DEVICE, dtype=model.dtype).permute(0, 3, 1, 2)
        repeats = max(1, min(20, len(table) // size))
        return on_device(lambda: [model.network(batch) for _ in range(repeats)]) * len(table) / (size * repeats)
    sample = table.caption[:: 5 if len(table) > 100 else 1]
    lengths = np.sort(encoder.lengths(encoder.tokenise([normalise(text) for text in sample])[0]))[::-1]
    batches = []
    while len(lengths):
        batch, lengths = np.split(lengths, [batch_size(lengths, model.batch_tokens, encoder.pads)])
        batches.append(batch.tolist())
    if encoder.pads:
        ids = [torch.randint(1000, 20000, (len(batch), batch[0]), device=DEVICE) for batch in batches]
        with chosen_kernels():
            taken = on_device(lambda: [len(model.network(input_ids=batch)) for batch in ids])
    else:
        states = [torch.randn(sum(batch), 768, device=DEVICE, dtype=model.dtype) for batch in batches]
        taken = on_device(lambda: [len(model.layers(*pair)) for pair in zip(states, batches, strict=True)])
    return taken * len(table) / len(sample)


def disk_rate(folder, size):
    data = np.random.default_rng(0).bytes(64 << 20)

    def write():
        with (folder / "probe").open("wb") as file:
            file.writelines([data] * max(1, size // len(data)))
            file.flush()
            os.fsync(file.fileno())

    rate = max(1, size // len(data)) * len(data) / seconds(write)
    (folder / "probe").unlink()
    return rate


def _decode(framing, photo: Photo):
    framing(photo)


def decoding_seconds(feature, names, folder):
    """A process for each core, doing nothing else and keeping nothing."""
    framing = requests([feature])[0].build(True).encoder.framing
    tasks = [(framing, find_photo(name, [folder])) for name in names[:20_000]]
    with multiprocessing.get_context("fork").Pool(cpu_count()) as pool:
        return seconds(lambda: pool.starmap(_decode, tasks)) * len(names) / len(tasks)


def compare(label, feature, table, photos, script, sample, scratch, disk):
    table.to_csv(scratch / "table.csv", index=False)
    path = scratch / "store.zarr"
    embedstore.embed(table[:2], path, feature, images=photos, progress=False)  # imports, CUDA's start
    shutil.rmtree(path)
    job = seconds(lambda: embedstore.embed(scratch / "table.csv", path, feature, images=photos))
    ceilings = {
        "bare pass": bare_seconds(feature, table),
        "disk": sum(file.stat().st_size for file in path.rglob("*")) / disk,
    }
    shutil.rmtree(path)
    if photos:
        ceilings["decoders"] = decoding_seconds(feature, table.image.unique(), photos)
    script(table[:2])
    plain = seconds(lambda: script(table[:sample])) * len(table) / len(table[:sample])
    rates = "; ".join(f"{name} {len(table) / taken:,.0f}" for name, taken in ceilings.items())
    print(
        f"{label}, {len(table):,} rows: job {len(table) / job:,.0f} rows/s; {rates}; script "
        f"{len(table) / plain:,.1f}. {max(ceilings.values()) / job:.0%} of the lowest ceiling (target 80%), "
        f"{plain / job:.1f}x the script (target 3x)",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the features to run (default: all)")
    parser.add_argument("--random-weights", action="store_true", help="needs only configurations and tokenizers")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    arguments = parser.parse_args()

    def rows(count):
        return max(2, int(count * arguments.scale))

    def chosen(*labels):
        return [label for label in labels if label in (arguments.only or labels)]

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        out, disk = scratch / "out.npy", disk_rate(scratch, rows(4 << 30))
        card = torch.cuda.get_device_name() if DEVICE == "cuda" else "NO GPU"
        print(f"{card}, {cpu_count()} cores, disk {disk / 1e6:,.0f} MB/s, torch {torch.__version__}", flush=True)

        if labels := chosen("bert-mean", "bert"):
            model = models.random_bert(scratch / "bert") if arguments.random_weights else models.BERT
            bert, captions = scripts.BertScript(model, DEVICE), many_captions(rows(1_000_000))
            for label in labels:
                compare(
                    label,
                    f"{label}:model={model}",
                    captions if label == "bert-mean" else captions[: rows(300_000)],
                    None,
                    lambda t, label=label: bert(t.caption, out, label == "bert-mean", "longest", 256),
                    *(rows(10_000), scratch, disk),
                )
        if chosen("resnet18"):
            model = models.random_resnet(scratch / "resnet") if arguments.random_weights else models.RESNET
            resnet = scripts.TimmScript(f"{'local-dir' if arguments.random_weights else 'hf-hub'}:{model}", DEVICE)
            (folder := scratch / "photos").mkdir()
            compare(
                "resnet18",
                f"resnet18:model={model}",
                many_photos(rows(100_000), folder),
                folder,
                lambda t: resnet([folder / name for name in t.image], out, 128),
                *(rows(40_000), scratch, disk),
            )
        if labels := chosen("combined-vit@tokens20", "combined-vit"):
            model = models.random_vit(scratch / "vit") if arguments.random_weights else models.VIT
            plain, folder = models.PlainCombinedVit(model).to(DEVICE), DATA / "coco/images"
            pairs = pd.read_csv(DATA / "coco/pairs-7000.csv")
            pairs = pairs[~pairs.assign(caption=pairs.caption.map(normalise)).duplicated(["image", "caption"])]
            for label in labels:
                axes = torch.randn(768, 20, device=DEVICE) if "@" in label else None
                compare(
                    label,
                    label.replace("vit", f"vit:model={model}"),
                    pairs[: rows(6000 if "@" in label else 1400)],
                    folder,
                    lambda t, axes=axes: scripts.combined_vit_script(
                        plain, [folder / name for name in t.image], t.caption, out, axes
                    ),
                    *(rows(64), scratch, disk),
                )


if __name__ == "__main__":
    main()
