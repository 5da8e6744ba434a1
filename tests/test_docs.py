import re

import pytest

from tests.conftest import ROOT


def run_examples(page):
    """Run a page's Python examples, and return the names that they define."""
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)
    return names


@pytest.mark.parametrize("page", ["embedding.md", "features.md", "stores.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["store"].path.is_relative_to(tmp_path)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
