"""An exported MiniLM judge beside sentence-transformers with a scikit-learn classifier.

    python -m tests.benchmarks.serving [FOLDER]

Each side runs in new processes, on all cores, with its files in the page cache. FOLDER keeps the judges between runs.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.timing import DATA, report

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
OURS = """
import judges
verdicts = judges.load("{name}.judge").predict_proba
"""
THEIRS = f"""
import pickle
from sentence_transformers import SentenceTransformer
model, classifier = SentenceTransformer("{MINILM}", device="cpu"), pickle.load(open("classifier.pickle", "rb"))
verdicts = lambda captions: classifier.predict_proba(model.encode(captions))
"""
MEASURE = """
verdicts(["a man riding a wave on top of a surfboard"])
import json, re, time
first, peak = time.time(), int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
captions, start = json.load(open("captions.json")), time.time()
verdicts(captions)
batch, start = time.time() - start, time.time()
for caption in captions[:50]:
    verdicts([caption])
print(json.dumps([first, peak, batch, (time.time() - start) / 50]))
"""


def prepare(folder):
    from sklearn.linear_model import LogisticRegression

    import embedstore
    import judges

    rows = pd.read_csv(DATA / "turing" / "captions.csv").drop_duplicates("caption")
    store = embedstore.embed(rows[:1000], folder / "s.zarr", "sentence", device="cpu", progress=False)
    classifier = LogisticRegression().fit(store["sentence"][:], store.rows["label"])
    (folder / "classifier.pickle").write_bytes(pickle.dumps(classifier))
    judge, captions = judges.train(store, "sentence", "logistic"), rows.caption[1000:2000].tolist()
    expected = judge.predict_proba(captions)[:, 1]
    for name in ("float32", "int8"):
        judge.export(file := folder / f"{name}.judge", int8=name == "int8")
        found = judges.load(file).predict_proba(captions)[:, 1]
        print(
            f"{name}: {file.stat().st_size / 1e6:.0f} MB; probabilities within {np.abs(found - expected).max():.2g}; "
            f"{((found > 0.5) != (expected > 0.5)).sum()} of {len(captions):,} verdicts changed"
        )
    (folder / "captions.json").write_text(json.dumps(captions))


def measured(folder, program):
    """Seconds to the first verdict, the peak MB by then, and seconds for all the captions and for one."""
    start, offline = time.time(), os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", program + MEASURE], cwd=folder, env=offline, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return np.array(json.loads(done.stdout)) - [start, 0, 0, 0]


def main(folder=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(folder or scratch)
        if not (folder / "captions.json").exists():
            prepare(folder)
        programs = [OURS.format(name="float32"), OURS.format(name="int8"), THEIRS]
        *ours, theirs = np.min([[measured(folder, program) for program in programs] for _ in range(2)], axis=0)
    for name, own in zip(("float32", "int8"), ours, strict=True):
        report(f"{name}, the first verdict from a cold start", own[0], "sentence-transformers", theirs[0], 5)
        print(f"{name}, peak memory by then: {own[1]:.0f} MB against {theirs[1]:.0f} MB (target a third)")
        report(f"{name}, 1,000 captions", own[2], "sentence-transformers", theirs[2], 1)
        report(f"{name}, one caption", own[3], "sentence-transformers", theirs[3], 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
