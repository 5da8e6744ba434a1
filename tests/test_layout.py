"""What is private, by one rule: a name is private if its import path has a part that starts with an underscore."""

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
