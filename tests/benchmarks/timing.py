"""Side-by-side timing, shared by the benchmarks. Each module has a `main()` and prints its own lines."""

import os
import statistics
import subprocess
import time
from pathlib import Path

import psutil

DATA = Path(os.environ.get("EMBEDSTORE_DATA", Path(__file__).parents[3] / "shared" / "data"))


def seconds(work, repeats=1):
    """The median wall time of `work()`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(work, ours, against, theirs, target):
    ratio = theirs / ours
    verdict = "met" if ratio >= target else "MISSED"
    print(
        f"{work}: {ours:.3g} s; {against}: {theirs:.3g} s; {ratio:.2f}x (target {target:g}x, {verdict})",
        flush=True,
    )


def run_measured(command, env=None):
    """Run a command. Returns its wall time and the peak resident bytes of it and its children together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, env=env)
    while process.poll() is None:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak
