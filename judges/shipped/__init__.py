"""The two judges that ship in the package, and how they are built. docs/shipped-judge.md describes them."""

import os
from pathlib import Path

PATH = Path(__file__).with_name("captions.judge")
FAST_PATH = Path(__file__).with_name("fast.judge")


def judge_file(name: str | os.PathLike[str] | None) -> Path:
    """The file of the judge with this name or path. A user's own file called ``fast`` or ``shipped`` comes first."""
    if name is None:
        return PATH
    path = Path(name).expanduser()
    return path if path.is_file() else {"shipped": PATH, "fast": FAST_PATH}.get(os.fspath(name), path)
