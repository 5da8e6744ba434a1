import io
import itertools
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw

import embedstore
from embedstore_cli.main import commands
from judges.workflows.demo import write_sample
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


@pytest.mark.slow
@pytest.mark.parametrize("page", ["embedding.md", "features.md", "lookup.md", "stores.md"])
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
    readme = (ROOT / "README.md").read_text()
    printed = {
        line[0]: CliRunner().invoke(commands, line, catch_exceptions=False).stdout for line in command_lines(readme)
    }
    assert "kernel-svm" in printed["evaluate"]
    assert (tmp_path / "report.html").exists()
    assert pd.read_csv(io.StringIO(printed["predict"]))["prediction"].tolist() == ["machine"]

    names = run_examples("../README.md")
    stored = names["judge"].predict_proba(embedstore.open("stores/mine.zarr"))
    np.testing.assert_allclose(names["judge"].predict_proba(pd.read_csv("captions.csv")[:3]), stored[:3], atol=0.05)
    assert names["p_machine"][0] > 0.8 > 0.2 > names["p_machine"][1]
