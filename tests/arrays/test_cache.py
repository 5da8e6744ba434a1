import os

import numpy as np

from embedstore._arrays.cache import cached


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("EMBEDSTORE_CACHE", str(cache))
    monkeypatch.setenv("EMBEDSTORE_CACHE_SIZE", "2500")
    cache.mkdir()
    (cache / "mine.array").write_bytes(bytes(5000))
    computed = []
    for key in "abcadab":
        cached((key,), (100,), float, lambda key=key: computed.append(key) or np.zeros(100))
        for path in cache.iterdir():  # age them, since the file system's clock is coarse
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert computed == list("abcdb")
    assert len(list(cache.iterdir())) == 4 and (cache / "mine.array").exists()
