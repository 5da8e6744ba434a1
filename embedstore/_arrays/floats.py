"""Quick work on floats: finding NaN, infinity and padding, and widening float16, which NumPy does slowly."""

import numpy as np

from .._errors import InputError

_CHUNK = 1 << 16  # values; every step below then stays in the cache
_KEEP = np.int32(-0x70000001)  # clears the three copies of the sign that the shift leaves in the exponent
_REBIAS = np.float32(2.0**112)
_SMALLEST = np.float32(2.0**-136)  # the least float16, before its exponent is corrected


def all_finite(values: np.ndarray) -> bool:
    """Return whether ``values`` are free of NaN and infinity."""
    if values.dtype == np.float16:
        # An exponent of all ones marks both: the first test finds it in negative values, the second in positive.
        bits = values.view(np.uint16)
        return bool(not bits.size or (bits.max() < 0xFC00 and bits.view(np.int16).max() < 0x7C00))
    return values.dtype.kind not in "fc" or bool(np.isfinite(values).all())


def first_not_finite(values: np.ndarray) -> int | None:
    """Return the number of the first row that holds NaN or infinity, or None if no row does."""
    return None if all_finite(values) else int(np.argmin(np.isfinite(values).reshape(len(values), -1).all(axis=1)))


def check_finite(values: np.ndarray) -> None:
    """Raise InputError if ``values``, which are a feature's or computed from them, hold NaN or infinity."""
    if not np.isfinite(values).all():
        raise InputError(
            "The feature contains NaN or infinity, or values too large to square. "
            "Replace them, or leave those rows out."
        )


def zero_rows(tokens: np.ndarray) -> np.ndarray:
    """Return the positions of all-zero tokens. Few others start with a zero, so few are read in full."""
    suspects = np.flatnonzero(tokens[:, 0] == 0)
    return suspects[~as_float32(tokens[suspects]).any(axis=1)]


def as_float32(values: np.ndarray) -> np.ndarray:
    """Return ``values`` as float32, exactly if they are float16. A float32 array is not copied."""
    values = np.asarray(values)
    # Some libraries set the CPU to read subnormal numbers as zero, which would lose small values here.
    if values.dtype != np.float16 or values.size < 4096 or not _SMALLEST * _REBIAS:
        return values.astype(np.float32, copy=False)
    halves = values.reshape(-1)
    result = np.empty(halves.size, np.float32)
    for start in range(0, halves.size, _CHUNK):
        source, target = halves[start : start + _CHUNK], result[start : start + _CHUNK]
        signed, bits = source.view(np.int16), target.view(np.int32)
        if not all_finite(source):
            target[:] = source
            continue
        # Move each field to its place in a float32, then correct the exponent's bias by multiplying.
        bits[:] = signed
        bits <<= 13
        bits &= _KEEP
        target *= _REBIAS
    return result.reshape(values.shape)


def as_float64(values: np.ndarray) -> np.ndarray:
    """Return a float64 copy of ``values``, which the caller may write to."""
    return np.array(as_float32(values) if values.dtype == np.float16 else values, np.float64)
