"""Keeping matrix products on one thread."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # finding the libraries takes longer than a small fit


def one_blas_thread() -> AbstractContextManager[object]:
    """For the whole process, until the block ends."""
    return _controller().limit(limits=1, user_api="blas")
