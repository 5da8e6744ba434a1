"""What is private, by one rule: a name is private if its import path has a part that starts with an underscore."""

import ast
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = [file.relative_to(ROOT) for top in ("embedstore", "judges") for file in sorted((ROOT / top).rglob("*.py"))]


def test_every_module_is_private():
    assert len(SOURCE) > 100
    assert [str(file) for file in SOURCE if not any(part.startswith("_") for part in file.parts)] == []


def test_three_packages_export_names():
    packages = [".".join(file.parent.parts) for file in SOURCE if file.name == "__init__.py"]
    exporting = {package for package in packages if hasattr(import_module(package), "__all__")}
    assert exporting == {"embedstore", "embedstore.captioners", "judges"}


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
