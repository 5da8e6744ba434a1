"""The two judges that ship in the package. docs/shipped-judge.md describes them, and tools/shipped builds them."""

import os
from pathlib import Path

from embedstore._io.urls import local_path

FILES = {"fast": Path(__file__).with_name("fast.judge"), "shipped": Path(__file__).with_name("captions.judge")}


def judge_file(name: str | os.PathLike[str] | None) -> Path:
    """The file of the judge with this name or path. A user's own file called ``fast`` or ``shipped`` comes first."""
    if name is None:
        return FILES["fast"]
    path = local_path(name, "A judge")
    return path if path.is_file() else FILES.get(os.fspath(name), path)
