"""Random weights that are the same on every machine and library version."""

import hashlib
import math

import numpy as np


def seeded(seed: int, name: str, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    """Uniform float32 values of mean zero. They come from SHAKE-256, as no library's generator is frozen."""
    stream = hashlib.shake_256(f"embedstore {seed} {name}".encode()).digest(2 * math.prod(shape))
    values = np.frombuffer(stream, "<i2").astype(np.float32) + np.float32(0.5)
    return (values * np.float32(deviation * math.sqrt(3) / 2**15)).reshape(shape)
