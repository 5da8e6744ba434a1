"""Resizing a photo with torch, whose vector instructions for bytes are several times as fast as Pillow's loops."""

import numpy as np
import torch
from PIL import Image


def resized(image: Image.Image, width: int, height: int, interpolation: str) -> np.ndarray:
    """An RGB image at another size, as uint8 ``(height, width, 3)``. This runs on the CPU, and releases the GIL."""
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    scaled = torch.nn.functional.interpolate(pixels, (height, width), mode=interpolation, antialias=True)
    return scaled[0].permute(1, 2, 0).numpy()
