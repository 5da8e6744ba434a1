import subprocess
import sys

import pytest
from click.shell_completion import ShellComplete

import embedstore
from embedstore_cli.main import commands
from tests import fakes
from tests.reference import leaves


@pytest.mark.slow
def test_help_has_examples_and_imports_nothing_heavy():
    assert all(name in command.help for name, command in leaves().items())
    code = "import sys, embedstore_cli.main; print(*{'torch', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["info", "absent.zarr"], 1, "Error: There is no store at"),
        (["reduce", "absent.zarr", "-f", "x", "--dims", "ten"], 2, "not a list of whole numbers"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_message(cli, arguments, status, message):
    done = cli(*arguments, status=status)
    assert message in done.stderr
    assert not done.stdout


@pytest.mark.slow
def test_reduce_and_remove(tmp_path, cli):
    path = embedstore.embed(fakes.table(20), tmp_path / "s.zarr", "fake").path
    printed = cli("reduce", path, "-f", "fake", "--token-dims", 4, "--dims", "2,3").stdout
    cli("remove", path, "-f", "fake")
    assert embedstore.open(path).features == printed.split() == ["fake@tokens4", "fake@2", "fake@3"]


@pytest.mark.slow
def test_completion(tmp_path, cli):
    def offered(*words):
        found = ShellComplete(commands, {}, "embedstore", "").get_completions(list(words[:-1]), words[-1])
        return [item.value if item.type == "plain" else item.type for item in found]

    store = str(embedstore.embed(fakes.table(4), tmp_path / "s.zarr", ["fake", "surface"]).path)
    assert offered("evaluate", store, "-f", "fake+s") == ["fake+surface"]
    assert offered("evaluate", store, "-j", "k") == ["kernel-svm"]
    assert offered("embed", "-f", "sty") == ["style", "style-and-fit"]
    assert offered("evaluate", "sto") == offered("predict", "--judge", "") == ["file"]
    assert "complete -o nosort -F" in cli(_EMBEDSTORE_COMPLETE="bash_source").stdout


@pytest.mark.slow
def test_the_demo(tmp_path, cli):
    printed = cli("demo", "-o", tmp_path).stdout
    assert all(text in printed for text in ("synthetic", "mean nothing", "embedstore embed", "naive-bayes"))
    assert embedstore.open(tmp_path / "demo.zarr")["contextual-disjoint"].shape == (300, 154880)
    assert embedstore.verify(tmp_path / "demo.zarr").ok
    assert "data:image/jpeg" in (tmp_path / "demo-report.html").read_text()
