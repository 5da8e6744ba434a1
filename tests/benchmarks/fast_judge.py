"""The speed of `fast`, beside fastText and HashingVectorizer: `python -m tests.benchmarks.fast_judge [N_SHORT]`.

With `train N`, it embeds, trains and evaluates N short captions instead, and gives each step's peak memory.
"""

import os
import string
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import judges
from embedstore._arrays.threads import cpu_count
from tests.benchmarks.timing import DATA, seconds

COLD_START = "import judges; judges.load('fast').predict(['a dog on a sofa'])"
# The kernel's own record of the peak, since `ru_maxrss` starts from that of the parent process.
PEAK = "; print([int(line.split()[1]) / 1000 for line in open('/proc/self/status') if 'VmHWM' in line][0])"
PUNCTUATION = bytes.maketrans(f"{string.punctuation}\n".encode(), b" " * (len(string.punctuation) + 1))


def normalised(captions):
    """The quickest normalisation that we could write for the other side, and less than `fast` does."""
    return [caption.encode().lower().translate(PUNCTUATION).decode() for caption in captions]


def english_rows():
    rows = pd.read_parquet(DATA / "modern" / "captions.parquet").query("language == 'en' and label != 'mixed'")
    return rows.assign(words=rows["caption"].str.split().str.len())


def rivals(rows, folder):
    """Each rival as a function of raw captions. fastText has word bigrams, with its usual 100 dimensions or only 16."""
    import fasttext
    from sklearn.feature_extraction.text import HashingVectorizer

    lines = (
        f"__label__{label} {text}\n" for label, text in zip(rows["label"], normalised(rows["caption"]), strict=True)
    )
    (folder / "train.txt").write_text("".join(lines))
    options = {"wordNgrams": 2, "epoch": 1, "thread": 1, "verbose": 0}
    usual, small = (fasttext.train_supervised(str(folder / "train.txt"), dim=dim, **options) for dim in (100, 16))
    vectorizer, weights = HashingVectorizer(ngram_range=(1, 3)), np.ones(2**20)
    return {
        "fastText": lambda captions: usual.predict(normalised(captions)),
        "fastText, 16 dimensions": lambda captions: small.predict(normalised(captions)),
        "HashingVectorizer": lambda captions: vectorizer.transform(captions) @ weights,
    }


def in_new_process(program):
    """The seconds and the peak megabytes of a Python program."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", program + PEAK], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return time.perf_counter() - start, float(done.stdout.split()[-1])


def speed(n_short=200_000):
    warnings.simplefilter("ignore")
    rows, judge = english_rows(), judges.load("fast")
    with tempfile.TemporaryDirectory() as folder:
        others = rivals(rows, Path(folder))
    for name, chosen, n in (("short", rows["words"] < 25, n_short), ("long", rows["words"] >= 40, n_short // 10)):
        sample = rows[chosen].sample(n, replace=True, random_state=0)
        captions, rates = sample["caption"].tolist(), {}
        for threads in (1, cpu_count()):
            os.environ["OMP_NUM_THREADS"] = str(threads)
            many = captions * 5
            rates[threads] = len(many) / seconds(lambda many=many: judge.predict_proba(many), 3)
        print(f"{name} captions ({sample['words'].mean():.0f} words): fast {rates[1]:,.0f} a second on one core")
        print(f"  on {cpu_count()} cores: {rates[cpu_count()]:,.0f} ({rates[cpu_count()] / rates[1]:.2f}x)")
        for rival, work in others.items():
            rate = n / seconds(lambda work=work, captions=captions: work(captions), 3 if "fastText" in rival else 1)
            print(f"  {rival}: {rate:,.0f} a second; fast is {rates[1] / rate:.1f}x")
        print(f"  one caption: {1e3 * seconds(lambda one=captions[0]: judge.predict_proba(one), 1001):.2f} ms")
    print(
        "cold start to the first verdict: {:.2f} s, {:.0f} MB".format(
            *sorted(in_new_process(COLD_START) for _ in range(3))[1]
        )
    )


def training(n):
    """Each caption is the start of one real caption and the end of another by the same writer."""
    rows = (
        english_rows().query("words < 25").sample(n, replace=True, random_state=0).sort_values("source", kind="stable")
    )
    words = rows["caption"].str.split().tolist()
    captions = [" ".join(first[:5] + second[5:]) for first, second in zip(words, words[1:] + words[:1], strict=True)]
    table = rows[["label", "source"]].assign(image=np.random.default_rng(0).permutation(n) // 5, caption=captions)
    print(f"{n:,} rows, {table['caption'].nunique():,} distinct")
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(f"{folder}/rows.parquet", index=False)
        steps = {
            "embed": f"import embedstore; embedstore.embed('{folder}/rows.parquet', '{folder}/s.zarr', 'words')",
            "train": f"import judges; judges.train('{folder}/s.zarr').save('{folder}/mine.judge')",
            "evaluate, one trial": f"import judges; judges.evaluate('{folder}/s.zarr', trials=1)",
        }
        for name, program in steps.items():
            print("{}: {:.0f} s, {:.0f} MB".format(name, *in_new_process(program)), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        training(int(sys.argv[2]))
    else:
        speed(*map(int, sys.argv[1:]))
