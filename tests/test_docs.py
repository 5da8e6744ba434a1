import itertools
import json
import logging
import re
import shlex
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw

import embedstore
import judges
from embedstore_cli.main import commands
from judges.workflows._demo import write_sample
from tests import reference
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def run_examples(page):
    """Run a page's Python examples, and return the names that they define."""
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)
    return names


def follow(text):
    """Run the examples and commands of ``text`` in order, check the output that it shows, and return the names."""
    names, printed = {}, ""
    for language, block, command in re.findall(r"```(\w+)\n(.*?)```|^(    embedstore [^\n]*)", text, re.S | re.M):
        if command:
            done = CliRunner().invoke(commands, command_lines(command)[0], catch_exceptions=False)
            assert done.exit_code == 0, done.output
            printed = done.output
        elif language == "python":
            exec(block, names)
        else:
            for line in block.splitlines():  # "..." stands for any text
                assert re.search(".*".join(map(re.escape, line.split("..."))), printed), (line, printed)
    return names


@pytest.mark.slow
def test_the_readme_s_first_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow((ROOT / "README.md").read_text().partition("\n## ")[0])["judge"].feature == "words"


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verdicts = follow((ROOT / "docs/tutorial.md").read_text())["verdicts"]
    assert verdicts["prediction"].tolist() == ["machine", "human"] and round(verdicts["p_machine"][0], 2) == 0.99
    assert "generator away" in (tmp_path / "report.html").read_text()
    kept = set(pd.read_csv("kept.csv")["caption"])
    assert kept and kept.isdisjoint(pd.read_csv("plainbot.csv")["caption"])


@pytest.mark.slow
def test_from_own_vectors_to_a_saved_winner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow((ROOT / "docs/vectors.md").read_text())["accuracy"] > 0.9
    assert pd.read_parquet("labelled.parquet")["topic"].fillna("").ne("").sum() == 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "written"),
    [("curating.md", "clean/0.parquet"), ("predicting.md", "verdicts.csv"), ("scoring.md", "scores.csv")],
)
def test_a_job_s_commands_and_examples_run_in_order(page, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = follow((ROOT / "docs/tutorial.md").read_text().partition("    embedstore ")[0])["table"]
    people = rows[rows["label"] == "human"]
    (tmp_path / "shards").mkdir()
    pd.read_csv("new.csv").assign(model="unknown").to_parquet("shards/0.parquet")
    people[["caption"]].to_parquet("old-crawl.parquet")
    rows.to_csv("labelled.csv", index=False)
    people.to_json("captions_val2017.json", orient="records")
    for system, source in {"blip2": "plainbot", "ofa": "formalbot"}.items():
        pd.read_csv(f"{source}.csv").to_json(f"{system}.json", orient="records")

    # The output that these pages show is from real data.
    follow(re.sub(r"```text.*?```", "", (ROOT / "docs" / page).read_text(), flags=re.DOTALL))
    assert len(embedstore.read_table(written)) > 100


def section(page, title, changes=None):
    """The text under one of a page's headings, with ``changes`` for what this machine lacks."""
    text = re.split(r"^#+ ", (ROOT / "docs" / page).read_text().split(f"# {title}\n")[1], flags=re.MULTILINE)[0]
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    """The rows of `pairs.csv`, which lies beside `photos` in the working folder."""
    monkeypatch.chdir(tmp_path)
    write_sample(tmp_path, 6).rename("pairs.csv")
    (tmp_path / "images").rename("photos")
    return pd.read_csv("pairs.csv")


@pytest.mark.slow
def test_the_gpu_job_on_the_cpu(pairs):
    cached = {"HF_HOME=/shared/models embedstore fetch": "embedstore fetch"}
    follow(section("gpu.md", "The GPU job") + section("gpu.md", "A node without network", cached))
    packed, stored = (embedstore.open(path)["style-and-fit"][:] for path in ("pairs.h5", "stores/pairs.zarr"))
    assert len(packed) == len(pairs) and (packed == stored).all()
    assert len(follow(section("gpu.md", "From Python"))["store"]) == 2


@pytest.mark.slow
def test_the_gpu_job_on_several_devices(pairs):
    follow(section("gpu.md", "Several GPUs", {"cuda:0,cuda:1": "cpu,cpu -f resnet18"}))
    expected = embedstore.encode(pairs, "resnet18", images="photos")["resnet18"]
    np.testing.assert_allclose(embedstore.open("stores/pairs.zarr")["resnet18"], expected, atol=1e-3)


@pytest.mark.slow
def test_the_gpu_job_on_a_cluster(pairs, tmp_path, monkeypatch):
    from distributed import LocalCluster

    class SLURMCluster(LocalCluster):
        """A real scheduler and one real worker on loopback, in place of a site's jobs."""

        def __init__(self, cores, **for_slurm):
            local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
            super().__init__(n_workers=1, threads_per_worker=cores, **local)

        def scale(self, n=1, jobs=None):
            return super().scale(n)

    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=SLURMCluster))
    text = section("gpu.md", "Several machines", {"/shared": str(tmp_path), "scheduler=": '"sentence", scheduler='})
    exec(textwrap.dedent("\n".join(re.findall(r"^    .*", text, re.MULTILINE))), {"embedstore": embedstore})
    expected = embedstore.encode(pairs, "sentence")["sentence"]
    np.testing.assert_allclose(embedstore.open("pairs.zarr")["sentence"], expected, atol=1e-3)


@pytest.mark.slow
def test_the_commands_that_export_a_judge(tmp_path, monkeypatch):
    """The page's Python examples run in ``test_exporting.py``."""
    monkeypatch.chdir(tmp_path)
    store = embedstore.embed(write_sample(tmp_path, 8), "mine.zarr", "sentence")
    judges.train(store, "sentence", "logistic").save("mine.judge")
    follow(re.sub(r"```python.*?```", "", (ROOT / "docs/serving.md").read_text(), flags=re.DOTALL))

    captions = store.rows["caption"].tolist()
    mine, portable, small = (judges.load(f"{n}.judge").predict_proba(captions) for n in ("mine", "portable", "small"))
    np.testing.assert_allclose(portable, mine, atol=0.01)
    np.testing.assert_allclose(small, mine, atol=0.15)
    assert (tmp_path / "small.judge").stat().st_size < (tmp_path / "portable.judge").stat().st_size / 3


def test_pairs_are_built_as_the_manual_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = [{"imageID": "0001.jpg", "response": "a dog", "groundtruth": "human"}]
    (tmp_path / "caption.json").write_text(json.dumps(study))
    photos = [{"id": n, "file_name": f"{n:012}.jpg"} for n in range(4)]
    people = [{"id": n, "image_id": n // 5, "caption": f"Dog number {n}."} for n in range(20)]
    files = {"annotations/captions_val2017.json": {"images": photos, "annotations": people}}
    for system, described in (("dai2017", [0, 1, 2]), ("liu2017", [1, 2, 3])):
        files[f"systems/{system}.json"] = [{"image_id": n, "caption": "a dog"} for n in described]
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))

    run_examples("reproducing.md")
    sources = pd.read_csv("pairs.csv").groupby("image")["source"].agg(sorted).to_dict()
    assert sources == {photo["file_name"]: ["coco", "coco", "dai2017", "liu2017"] for photo in photos[1:3]}


@pytest.mark.slow
def test_a_judge_file_is_read_as_the_manual_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(40, 3))
    store = embedstore.create("s.zarr", pd.DataFrame({"price": X @ [1, 2, 3] + 7}))
    store.add("x", X)
    judge = judges.train(store, "x", "ridge", target="price")
    judge.save("mine.judge")
    entries = run_examples("judge-format.md")["entries"]
    np.testing.assert_allclose(X @ entries["judge/weights"] + entries["judge/intercept"], judge.predict(X), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["features.md", "lookup.md", "stores.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["store"].path.is_relative_to(tmp_path)


def test_the_pca_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stores").mkdir()
    store = embedstore.create("stores/coco.zarr", pd.DataFrame({"image": [f"{n}.jpg" for n in range(160)]}))
    store.add("contextual-disjoint", np.random.default_rng(0).normal(size=(160, 110)))
    assert run_examples("pca.md")["scores"].shape == (40, 100)


@pytest.mark.slow
def test_from_a_folder_of_photos_with_the_real_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colours = ["red", "blue", "green", "orange", "purple", "black"]
    for number, (colour, shape) in enumerate(itertools.product(colours, ["ellipse", "rectangle"])):
        folder = tmp_path / "photos" / ("train" if number < 8 else "test") / shape
        folder.mkdir(parents=True, exist_ok=True)
        photo = Image.new("RGB", (300, 300), colours[number // 2 - 1] if number % 3 else "white")
        getattr(ImageDraw.Draw(photo), shape)((20 + 8 * number, 60, 170 + 8 * number, 210), colour)
        photo.save(folder / f"{colour}.png")
    photo.resize((250, 250)).save(tmp_path / "photos/train/rectangle/copy.png")

    names = run_examples("photos.md")
    store, images = names["store"], names["store"].rows["image"]
    assert images[names["leaks"]["row"]].tolist() == ["test/rectangle/black.png", "train/rectangle/copy.png"]
    assert names["probe"].results[0]["balanced_accuracy"] > 0.75
    assert names["accuracy"] >= 0.75
    assert len(names["by_text"]) == 3 and names["by_row"]["row"][0] == 0
    found = embedstore.search(store, "siglip-image", "a red circle on a white background", k=1)
    assert images[found["row"]].tolist() == ["train/ellipse/red.png"]


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (page, anchor)


def command_lines(text):
    """The indented `embedstore ...` examples, as lists of arguments."""
    lines = re.findall(r"^ {2,}(?:\w+=\S+ )?embedstore ([a-z].*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line.split(" > ")[0], comments=True) for line in lines if "..." not in line]


def test_every_command_line_in_the_manual_parses():
    found = [line for page in PAGES for line in command_lines(page.read_text())]
    assert len(found) > 50
    for line in found:
        name = next(name for name in reference.leaves() if line[: name.count(" ")] == name.split()[1:])
        reference.leaves()[name].make_context(name, line[name.count(" ") :])


@pytest.mark.slow
def test_the_reference_is_current():
    assert reference.PAGE.read_text().split() == reference.reference().split(), "run `make reference`"


@pytest.mark.slow
def test_the_reference_has_properties_too():
    page = reference.reference()
    for name in ("Store.rows", "Store.features", "Store.skipped", "Evaluation.predictions"):
        assert f"# `{name}`\n" in page


def test_the_reference_lists_parameters_and_fences_examples():
    docstring = (
        "Add ``x``.\n\nParameters\n----------\nx, y : int, default 1\n    Two\n    lines.\nz\n    No type.\n\n"
        "Examples\n--------\n>>> add(1)\n2"
    )
    assert reference.as_markdown(docstring) == (
        "Add `x`.\n\n**Parameters**\n\n- `x, y` (int, default 1): Two lines.\n- `z`: No type.\n\n"
        "**Examples**\n\n```pycon\n>>> add(1)\n2\n```"
    )


@pytest.mark.slow
def test_the_readme_with_the_real_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sample(tmp_path, 8)
    follow((ROOT / "README.md").read_text())
    assert "kernel-svm" in (tmp_path / "report.html").read_text()

    judge = judges.load("shipped")
    stored = judge.predict_proba(embedstore.open("stores/mine.zarr"))
    np.testing.assert_allclose(judge.predict_proba(pd.read_csv("captions.csv")[:3]), stored[:3], atol=0.05)
    captions = ["a group of people standing around a table with food", "Grandma guards the last slice of pie."]
    assert judge.predict(captions).tolist() == ["machine", "human"]
