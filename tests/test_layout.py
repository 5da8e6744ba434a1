"""What is private, by one rule: a name is private if its import path has a part that starts with an underscore."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import embedstore
import judges
from tests.reference import public_members

ROOT = Path(__file__).parents[1]
SOURCE = [file.relative_to(ROOT) for top in ("embedstore", "judges") for file in sorted((ROOT / top).rglob("*.py"))]


def test_every_module_is_private():
    assert len(SOURCE) > 100
    assert [str(file) for file in SOURCE if not any(part.startswith("_") for part in file.parts)] == []


def test_three_packages_export_names():
    packages = [".".join(file.parent.parts) for file in SOURCE if file.name == "__init__.py"]
    exporting = {package for package in packages if hasattr(import_module(package), "__all__")}
    assert exporting == {"embedstore", "embedstore.captioners", "judges"}


def classes():
    """The names of each class's bases, by its own name."""
    nodes = [node for file in SOURCE for node in ast.parse((ROOT / file).read_text()).body]
    return {node.name: set(map(ast.unparse, node.bases)) for node in nodes if isinstance(node, ast.ClassDef)}


def test_every_error_for_users_is_exported():
    exported = set(embedstore.__all__)
    errors = {name for name, bases in classes().items() if any(base.endswith("Error") for base in bases & exported)}
    assert "BadPhotoError" in errors and {name for name in errors if name[0] != "_"} - exported == set()


def test_every_result_s_type_is_exported():
    exported = {name: getattr(package, name) for package in (embedstore, judges) for name in package.__all__}
    members = [member for thing in exported.values() for member in public_members(thing).values()]
    functions = filter(inspect.isfunction, [*exported.values(), *members])
    returned = {name for f in functions for name in re.findall(r"\w+", str(f.__annotations__["return"]))}
    assert "StoreReport" in returned and (returned & set(classes())) - set(exported) == set()


@pytest.mark.slow
def test_a_type_checker_flags_a_misspelt_name(tmp_path):
    (tmp_path / "judges").mkdir()
    for name in ("__init__.py", "__init__.pyi"):  # alone, since checking all that they import is slow
        shutil.copy(ROOT / "judges" / name, tmp_path / "judges")
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "-c", "import judges; judges.train; judges.trian"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r'has no attribute "(\w+)"', printed) == ["trian"]


def test_no_code_reads_another_object_s_private_attribute():
    own = ("self", "cls", "super()", "os")  # os._exit is public
    named_tuples = ("_replace", "_asdict", "_make", "_fields")
    found = [
        f"{file}:{node.lineno}: {ast.unparse(node)}"
        for file in SOURCE
        for node in ast.walk(ast.parse((ROOT / file).read_text()))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) not in own and node.attr not in named_tuples
    ]
    assert found == []


def test_the_changelog_starts_with_this_version():
    assert (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].split()[0] == import_module("embedstore").__version__
