"""Which fits stopped early. Fits share a process, and any estimator says so only by a warning."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.exceptions import ConvergenceWarning

_this_thread = threading.local()


@contextmanager
def counting_convergence_warnings() -> Iterator[None]:
    """Count them for each thread, in place of showing them."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def count(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if issubclass(category, ConvergenceWarning):
                _this_thread.count = convergence_warnings() + 1
            else:
                show(message, category, *place)

        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = count  # type: ignore[assignment]
        yield


def convergence_warnings() -> int:
    """How many this thread has raised so far."""
    return getattr(_this_thread, "count", 0)
