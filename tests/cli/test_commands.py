import subprocess
import sys

import pytest

import embedstore
from embedstore_cli.main import commands
from tests import fakes


def test_help_has_examples_and_imports_nothing_heavy():
    assert all(f"embedstore {name}" in command.help for name, command in commands.commands.items())
    code = "import sys, embedstore_cli.main; print(*{'torch', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["info", "absent.zarr"], 1, "Error: There is no store at"),
        (["reduce", "absent.zarr", "-f", "x", "--dims", "ten"], 2, "not a list of whole numbers"),
    ],
)
def test_a_mistake_gets_one_message(cli, arguments, status, message):
    done = cli(*arguments, status=status)
    assert message in done.stderr
    assert not done.stdout


def test_reduce_and_remove(tmp_path, cli):
    path = embedstore.embed(fakes.table(20), tmp_path / "s.zarr", "fake").path
    printed = cli("reduce", path, "-f", "fake", "--token-dims", 4, "--dims", "2,3").stdout
    cli("remove", path, "-f", "fake")
    assert embedstore.open(path).features == printed.split() == ["fake@tokens4", "fake@2", "fake@3"]


def test_the_demo(tmp_path, cli):
    printed = cli("demo", "-o", tmp_path).stdout
    assert all(text in printed for text in ("synthetic", "mean nothing", "embedstore embed", "naive-bayes"))
    assert embedstore.open(tmp_path / "demo.zarr")["contextual-disjoint"].shape == (300, 154880)
    assert embedstore.verify(tmp_path / "demo.zarr").ok
