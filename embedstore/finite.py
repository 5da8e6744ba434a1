"""Finding NaN and infinity quickly."""

import numpy as np


def all_finite(values: np.ndarray) -> bool:
    if values.dtype == np.float16:
        # NumPy's own test is slow for this type. An exponent of all ones marks both.
        bits = values.view(np.uint16)
        return bool(not bits.size or (bits.max() < 0xFC00 and bits.view(np.int16).max() < 0x7C00))
    return values.dtype.kind not in "fc" or bool(np.isfinite(values).all())


def first_not_finite(values: np.ndarray) -> int | None:
    """The first entry that holds NaN or infinity."""
    return None if all_finite(values) else int(np.argmin(np.isfinite(values).reshape(len(values), -1).all(axis=1)))
