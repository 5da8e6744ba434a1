import numpy as np

from embedstore._arrays.floats import as_float32


def test_every_float16_is_widened_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = every[np.isfinite(every)]
    for values in every, finite, np.tile(finite, 3).reshape(96, -1)[::2, 5:], finite[:0]:
        np.testing.assert_array_equal(as_float32(values).view(np.int32), values.astype(np.float32).view(np.int32))
