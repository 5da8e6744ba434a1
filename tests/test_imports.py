import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_no_package_loads_a_slow_library_when_imported():
    folders = [file.parent for top in ("embedstore", "judges") for file in (ROOT / top).rglob("__init__.py")]
    packages = ", ".join(".".join(folder.relative_to(ROOT).parts) for folder in folders)
    slow = {"pandas", "sklearn", "scipy", "zarr", "h5py", "torch"}
    code = f"import sys, {packages}; print(*{slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.slow
@pytest.mark.parametrize("call", ["audit('in.csv')", "predict('in.csv', keep='human', output='clean/')"])
def test_curating_with_the_fast_judge_does_not_load_scikit_learn(tmp_path, call):
    (tmp_path / "in.csv").write_text("caption\nmy dog asleep on the sofa\ntwo kids and a kite\n")
    code = f"import sys, judges; judges.{call}; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split()[-1] == "False"
