import json
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

import embedstore
import judges
from embedstore import InputError
from embedstore.scoring._metrics import caption_scores
from embedstore_cli.main import commands
from tests import fakes
from tests.test_docs import run_examples

REFERENCES = {7: ["A dog runs on grass.", "The dog's out."], 42: ["Two cats sleep."], 9: ["A red bus in town."]}
RESULTS = {42: "two cats sleep on grass", 7: "a dog runs"}
EXPECTED = {"n_images": 2, **caption_scores([*RESULTS.values()], [REFERENCES[42], REFERENCES[7]])}


def name(number):
    return f"COCO_val2014_{number:012}.jpg"


@pytest.fixture
def files(tmp_path):
    results, references = tmp_path / "results.json", tmp_path / "references.csv"
    results.write_text(json.dumps([{"image_id": number, "caption": text} for number, text in RESULTS.items()]))
    rows = [(name(number), text, "human") for number in REFERENCES for text in REFERENCES[number]]
    rows += [(name(7), "a dog runs", "machine"), (name(7), " ", "human")]
    pd.DataFrame(rows, columns=["image", "caption", "label"]).to_csv(references, index=False)
    return results, references


def run(*arguments):
    return CliRunner().invoke(commands, ["score", *map(str, arguments)], catch_exceptions=False).stdout


def test_ids_meet_file_names_and_only_human_captions_count(files):
    assert embedstore.score(*files) == embedstore.score(RESULTS, REFERENCES) == EXPECTED
    assert json.loads(run(files[0], "--references", files[1], "--json")) == EXPECTED
    assert f"CIDEr {EXPECTED['cider']:.4f}" in " ".join(run(files[0], "--references", files[1]).split())


def test_a_named_column_may_be_in_one_file(files, tmp_path):
    pd.DataFrame({"image": RESULTS.keys(), "guess": RESULTS.values()}).to_csv(mine := tmp_path / "m.csv", index=False)
    with pytest.raises(InputError, match=r"m\.csv has no 'caption' column.*--caption-column"):
        run(mine, "--references", files[1])
    assert json.loads(run(mine, "--references", files[1], "--caption-column", "guess", "--json")) == EXPECTED


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({7: "a", name(7): "b", 42: "c"}, f"more than one result is given for image '{name(7)}'"),
        ({7: "a", 5: "b", 6: "c"}, "no human reference for images '5', '6'"),
        (dict.fromkeys(range(100, 108), "a"), "'104' and 3 more"),
    ],
)
def test_results_that_cannot_be_scored_are_named(files, results, message):
    with pytest.raises(InputError, match=message):
        embedstore.score(results, files[1])


def test_doubtful_input_is_scored_with_a_warning():
    with pytest.warns(UserWarning, match="for one it is 0"):
        assert embedstore.score({7: "a dog runs on grass"}, REFERENCES)["bleu_4"] == pytest.approx(1)
    classes = pd.DataFrame({"image": REFERENCES.keys(), "caption": REFERENCES.values(), "label": 3}).explode("caption")
    with pytest.warns(UserWarning, match="count as references: 4 in"):
        assert embedstore.score(RESULTS, classes) == EXPECTED


def test_machine_captions_are_never_references(files, tmp_path):
    rows = pd.read_csv(files[1])
    rows.rename(columns={"label": "author"}).to_csv(tmp_path / "authors.csv", index=False)
    assert embedstore.score(RESULTS, tmp_path / "authors.csv") == EXPECTED
    # What a store without labels becomes when generated captions are added.
    store = embedstore.create(tmp_path / "s.zarr", rows.replace({"label": {"human": ""}}))
    with pytest.warns(UserWarning, match=r"count as references: 5 in .*s\.zarr"):
        assert embedstore.score(RESULTS, store) == EXPECTED


@pytest.mark.parametrize(
    ("column", "people", "machine", "others"),
    [
        ("label", "human", "Fake", {}),
        ("type", "human", "model", {}),
        ("type", "", "machine", {}),
        ("Type", "reference", "Model", {"label": "human"}),
        ("source", "coco", "generated", {}),
        ("is_machine", "False", "True", {}),
        ("is_ai", "no", "yes", {}),
        ("is_human", "1", "0", {}),
    ],
)
def test_a_reference_that_may_be_a_machine_s_is_left_out(column, people, machine, others, tmp_path):
    rows = [(number, text, people) for number in REFERENCES for text in REFERENCES[number]]
    rows += [(number, text, machine) for number, text in RESULTS.items()]
    pd.DataFrame(rows, columns=["image", "caption", column]).assign(**others).to_csv(tmp_path / "r.csv", index=False)
    with pytest.warns(UserWarning, match=f"'{column}' is '{machine.lower()}' are left out as a machine's: 2 in"):
        assert embedstore.score(RESULTS, tmp_path / "r.csv") == EXPECTED


def test_an_image_with_only_a_machine_s_references_is_named():
    references = pd.DataFrame({"image": RESULTS.keys(), "caption": RESULTS.values(), "type": "model"})
    with pytest.raises(InputError, match="no human reference for images '42', '7'"):
        embedstore.score(RESULTS, references)


def test_the_share_that_passes_is_the_judges(tmp_path):
    rows = fakes.table(80)
    store = embedstore.embed(rows, tmp_path / "s.zarr", ["fake-mean"], progress=False)
    judge = judges.train(store, "fake-mean", "naive-bayes")
    judge.save(tmp_path / "j.judge")
    results = rows[rows.source == "s1"]
    results.to_csv(tmp_path / "results.csv", index=False)
    rows.to_csv(tmp_path / "all.csv", index=False)
    arguments = [tmp_path / "results.csv", "--references", tmp_path / "all.csv", "--json", "--judge"]

    expected = (judge.predict_proba(results.caption.tolist())[:, 0] > 0.5).mean()
    assert 0 < expected < 1 and expected != 0.5
    assert json.loads(run(*arguments, tmp_path / "j.judge"))["passes_as_human"] == expected
    for_the_judge_alone = ["--images", tmp_path, "--fit-model", "none"]
    assert json.loads(run(*arguments, tmp_path / "j.judge", *for_the_judge_alone))["passes_as_human"] == expected
    judges.train(store, "fake-mean", "naive-bayes", target="source").save(tmp_path / "sources.judge")
    with pytest.raises(InputError, match="no class 'human'"):
        run(*arguments, tmp_path / "sources.judge")


def test_several_systems_are_judged_as_each_is_alone(files, tmp_path):
    captions = {7: "a man riding a wave on top of a surfboard", 42: "", 9: "my old neighbour waits for his bus again"}
    for stem, own in {"a": captions, "b": captions | {42: captions[7]}}.items():
        pd.DataFrame({"image": own.keys(), "caption": own.values()}).to_csv(tmp_path / f"{stem}.csv", index=False)
    options = ["--references", files[1], "--judge", "fast", "--json"]
    with pytest.warns(UserWarning):
        together = json.loads(run(tmp_path / "a.csv", tmp_path / "b.csv", *options, "--per-image", tmp_path / "p.csv"))
        alone = {stem: json.loads(run(tmp_path / f"{stem}.csv", *options)) for stem in "ab"}
    each = pd.read_csv(tmp_path / "p.csv").groupby("system")["passes_as_human"]
    for stem, declined in {"a": 1, "b": 0}.items():
        assert together["systems"][stem]["declined"] == declined == 3 - each.count()[stem]
        assert together["systems"][stem]["passes_as_human"] == alone[stem]["passes_as_human"] == each.mean()[stem]
    assert together["comparisons"][-1]["metric"] == "passes_as_human"


@pytest.mark.slow
def test_without_torch_score_works_and_captioners_say_what_to_install(files):
    program = f"""
import sys
class NoTorch:
    def find_spec(self, name, path=None, target=None):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, NoTorch())
from embedstore_cli.main import commands, main
commands(["score", {str(files[0])!r}, "--references", {str(files[1])!r}, "--json"], standalone_mode=False)
sys.argv[1:] = ["captioner", "compare", "s.zarr"]
main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert json.loads(done.stdout) == EXPECTED
    assert done.stderr.startswith("Error: A captioner needs torch") and '".[embed]"' in done.stderr


def test_the_manual_runs():
    assert 0 < run_examples("scoring.md")["scores"]["bleu_4"] < 1
