"""Encoded test images."""

import io

import numpy as np
from PIL import Image


def encode(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def decode(data):
    return Image.open(io.BytesIO(data))


def photo(width=64, height=48, seed=0, grain=4):
    """Smooth shapes under fine grain, which compress about as a photograph does."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (height // 40 + 2, width // 40 + 2, 3), dtype=np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC), np.int16)
    noise = rng.integers(-grain, grain + 1, (height, width, 1), dtype=np.int16)
    return Image.fromarray((smooth + noise).clip(0, 255).astype(np.uint8))


def jpeg(width=64, height=48, seed=0, orientation=None):
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    return encode(photo(width, height, seed), **({"exif": exif} if orientation else {}))
