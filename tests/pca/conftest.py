import pytest
from threadpoolctl import threadpool_limits

import embedstore.pca._eigen  # noqa: F401  (loads SciPy's own BLAS, so that the limit reaches it)


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """On a busy machine, BLAS threads wait for each other far longer than small products take."""
    with threadpool_limits(1):
        yield
