import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import judges
from embedstore_cli.main import commands
from tests.judges.samples import make_rows, make_store, make_values

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rows, path = make_rows(), tmp_path_factory.mktemp("evaluate") / "store.zarr"
    return make_store(path, rows, narrow=make_values(rows, (12,)), wide=make_values(rows, (30, 70)).astype("float16"))


def run(*words):
    program = Path(sys.executable).with_name("embedstore")
    command = [sys.executable, "-X", "importtime", program, "evaluate", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = done.stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines if "import time:" in line}
    assert "click" in imported and not {"torch", "matplotlib", "jinja2"} & imported
    return done.returncode, done.stdout, "\n".join(line for line in lines if "import time:" not in line)


def test_json_is_what_python_gives(store, tmp_path):
    status, output, _ = run(
        *(store.path, "-f", "wide", "--pca", "none,3", "--trials", "2", "--seed", "3", "--thesis", "--json"),
        *(
            "--where",
            "source=human,git",
            "--memory",
            "1GB",
            "--jobs",
            "2",
            "--predictions",
            tmp_path / "p.csv",
        ),
    )
    options = {"trials": 2, "seed": 3, "thesis": True, "where": "source=human,git", "memory": "1GB"}
    expected = judges.evaluate(store, "wide", pca=[None, 3], **options)
    assert status == 0 and json.loads(output) == json.loads(expected.to_json())
    assert pd.read_csv(tmp_path / "p.csv")["prediction"].tolist() == expected.predictions["prediction"].tolist()


def test_the_table_goes_to_stdout_and_warnings_to_stderr(store):
    status, output, errors = run(store.path, "-f", "narrow", "-j", "poly-svm:max_iter=1", "--shuffle-labels")
    assert status == 0 and 'always "machine"' in output and "shuffled" in output
    assert errors.count("limit of iterations") == 1 and "fit/s" not in output


def test_a_mistake_gives_one_message(store):
    status, output, errors = run(store.path, "--target", "nope")
    assert status != 0 and not output and "no column 'nope'" in errors and "Traceback" not in errors
    assert "--target" in errors and "`target`" not in errors


def test_the_saved_winner_is_the_judge_that_train_makes(tmp_path):
    rows = make_rows(12).assign(split=["train"] * 40 + ["test"] * 20)
    store = make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (3,)))
    shared = [str(store.path), "-j", "naive-bayes", "--positive", "human", "--split", "none", "--where", "source!=git"]
    for command, flag in (("evaluate", "--save"), ("train", "-o")):
        CliRunner().invoke(commands, [command, *shared, flag, str(tmp_path / command)], catch_exceptions=False)
    judge = judges.load(tmp_path / "evaluate")
    assert (judge.positive, judge.training["n_rows"]) == ("human", 48)
    assert (tmp_path / "evaluate").read_bytes() == (tmp_path / "train").read_bytes()
