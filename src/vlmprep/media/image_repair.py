"""Changing an image only where the trainer would see it wrongly, fail on it, or can't afford it."""

import io
import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from vlmprep.media.images import Depth, Quirk, inspect_image, opened, orientation
from vlmprep.sample import BadRow, Picture, Reason, Repair

# Resizing rounds the short side down by up to a third, so this stays under the trainer's 200.
_SAFE_ASPECT_RATIO = 100
_REPAIRED_JPEG_QUALITY = 95
_REPAIRS = {
    Quirk.ROTATED: Repair.EXIF_ORIENTATION_APPLIED,
    Quirk.TRANSPARENT: Repair.TRANSPARENCY_ON_WHITE,
    Quirk.SIXTEEN_BIT: Repair.SCALED_TO_8_BIT,
    Quirk.ANIMATED: Repair.FIRST_FRAME_TAKEN,
}
_TURN = Image.Transpose
_UPRIGHT = {
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}


def prepare_image(
    data: bytes, depth: Depth, trainer_takes: Callable[[int, int], bool]
) -> tuple[Picture, list[Repair]]:
    width, height, quirks = inspect_image(data, depth)
    too_long = max(width, height) > _SAFE_ASPECT_RATIO * min(width, height) and not trainer_takes(
        width, height
    )
    if quirks is Quirk.NONE and not too_long:
        return Picture(data, width, height), []
    if Quirk.GARBLED in quirks:
        raise BadRow(Reason.BROKEN_IMAGE, "the JPEG has corrupt data, and decodes partly garbled")
    repairs = [repair for quirk, repair in _REPAIRS.items() if quirk in quirks]
    with opened(data) as image:
        fixed = as_shown(image)
        if too_long:
            fixed = _pad(fixed)
            repairs.append(Repair.ASPECT_RATIO_PADDED)
        return _encode(fixed, lossless=not data.startswith(b"\xff\xd8")), repairs


def resize_image(picture: Picture, width: int, height: int) -> Picture:
    with opened(picture.data) as image:
        resized = as_shown(image).resize((width, height), Image.Resampling.BICUBIC)
        return _encode(resized, lossless=not picture.data.startswith(b"\xff\xd8"))


def as_shown(image: Image.Image) -> Image.Image:
    """The first frame, as a viewer shows it: upright, 8-bit RGB, on white."""
    image.load()
    turn = _UPRIGHT.get(orientation(image))
    if image.mode.startswith(("I", "F")):
        image = _to_8_bit(image)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _to_8_bit(image: Image.Image) -> Image.Image:
    pixels = np.nan_to_num(np.array(image, np.float32), copy=False)
    brightest = float(pixels.max())
    if image.mode == "F":
        white = 1.0 if brightest <= 1 else max(brightest, 255)
    else:
        white = max(brightest, 65535 if image.mode != "I" or brightest > 255 else 255)
    pixels *= 255 / white
    return Image.fromarray(pixels.clip(0, 255, out=pixels).round(out=pixels).astype(np.uint8))


def _pad(image: Image.Image) -> Image.Image:
    """Add white at the right or the bottom, so that pixel coordinates stay true."""
    least = math.ceil(max(image.size) / _SAFE_ASPECT_RATIO)
    canvas = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
    canvas.paste(image)
    return canvas


def _encode(image: Image.Image, lossless: bool) -> Picture:
    buffer = io.BytesIO()
    image.info.clear()  # Or the old orientation would be saved again.
    if lossless:
        image.save(buffer, "PNG", compress_level=3)
    else:
        image.save(buffer, "JPEG", quality=_REPAIRED_JPEG_QUALITY, subsampling=0)
    return Picture(buffer.getvalue(), *image.size)


def frame_from_image(data: bytes, width: int, height: int, quality: int, depth: Depth) -> bytes:
    """An image as a JPEG frame of this size. One that already is that stays as it is."""
    if data.startswith(b"\xff\xd8") and inspect_image(data, depth) == (width, height, Quirk.NONE):
        return data
    with opened(data) as image:
        return letterboxed_jpeg(as_shown(image), width, height, quality)


def letterboxed_jpeg(image: Image.Image, width: int, height: int, quality: int) -> bytes:
    scale = min(width / image.width, height / image.height)
    inner = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    if max(width - inner[0], height - inner[1]) <= 3:  # The same shape, but for rounding.
        inner = width, height
    canvas = Image.new("RGB", (width, height))
    canvas.paste(
        image.resize(inner, Image.Resampling.BICUBIC), ((width - inner[0]) // 2, (height - inner[1]) // 2)
    )
    buffer = io.BytesIO()
    canvas.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def thumbnail(data: bytes, longest_side: int) -> Image.Image:
    with opened(data) as image:
        image.draft("RGB", (longest_side, longest_side))
        small = as_shown(image).copy()
    small.thumbnail((longest_side, longest_side))
    return small
