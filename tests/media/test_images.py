import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.factories.images import decode, encode, jpeg, photo
from vlmprep.core.rejects import BadRow
from vlmprep.media.image_repair import prepare_image
from vlmprep.media.images import Depth


def prepared(data, depth=Depth.ENDS):
    return prepare_image(data, depth, lambda width, height: max(width, height) <= 200 * min(width, height))


def garbled_jpeg():
    data = jpeg(320, 240)
    return data[: len(data) // 2] + data[len(data) // 2 + 900 :]


SOUND = {
    "jpeg": jpeg(),
    "jpeg with data after its end": jpeg() + b"\0trailer",
    "jpeg with upright exif": jpeg(orientation=1),
    "progressive": encode(photo(), progressive=True),
    "cmyk": encode(photo().convert("CMYK")),
    "gray": encode(photo().convert("L")),
    "jpeg with a preview": encode(photo(), "MPO", save_all=True, append_images=[photo(16, 12)]),
    "opaque alpha": encode(photo().convert("RGBA"), "PNG"),
    **{format: encode(photo(), format) for format in ("PNG", "WEBP", "GIF", "BMP", "TIFF")},
}


@pytest.mark.parametrize("depth", [Depth.ENDS, Depth.PIXELS])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_image_passes_byte_for_byte(name, depth):
    picture, repairs = prepared(SOUND[name], depth)
    assert (picture.data, picture.width, picture.height, repairs) == (SOUND[name], 64, 48, [])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation_is_applied_once(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(photo(120, 80), format, exif=exif)
    picture, repairs = prepared(data)
    expected, result = ImageOps.exif_transpose(decode(data)), decode(picture.data)
    assert repairs == ["exif_orientation_applied"]
    assert (picture.width, picture.height) == result.size == expected.size
    assert np.abs(np.asarray(result, int) - np.asarray(expected, int)).mean() < 3
    assert 0x0112 not in result.getexif()


@pytest.mark.parametrize(
    "data",
    [
        encode(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG"),
        encode(Image.new("LA", (8, 8), (0, 0)), "PNG"),
        encode(Image.new("P", (8, 8), 0), "PNG", transparency=0),
        encode(Image.new("RGB", (8, 8), (1, 2, 3)), "PNG", transparency=(1, 2, 3)),
        encode(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "WEBP", lossless=True),
    ],
    ids=["RGBA", "LA", "palette", "colour key", "webp"],
)
def test_transparency_goes_on_white(data):
    picture, repairs = prepared(data)
    assert (decode(picture.data).getpixel((4, 4)), repairs) == ((255, 255, 255), ["transparency_on_white"])


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(format):
    picture, repairs = prepared(encode(Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), format))
    assert (decode(picture.data).getpixel((0, 0)), repairs) == ((100, 100, 100), ["scaled_to_8_bit"])


def test_an_animation_gives_its_first_frame():
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    picture, repairs = prepared(encode(red, "GIF", save_all=True, append_images=[blue]))
    assert (decode(picture.data).getpixel((0, 0)), repairs) == ((255, 0, 0), ["first_frame_taken"])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP"])
def test_a_cut_file_is_caught_by_default(format):
    data = encode(photo(200, 150), format)
    with pytest.raises(BadRow, match="broken_image"):
        prepared(data[: len(data) * 2 // 3])


@pytest.mark.parametrize(
    "data", [b"", b"<html>404</html>", jpeg()[:-2], b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"]
)
def test_what_is_no_whole_image_is_rejected(data):
    with pytest.raises(BadRow, match="broken_image"):
        prepared(data)


def test_damage_in_the_middle_needs_a_full_decode():
    assert prepared(garbled_jpeg())[1] == []
    with pytest.raises(BadRow, match="garbled"):
        prepared(garbled_jpeg(), Depth.PIXELS)


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = bytearray(encode(photo(), "PNG"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(BadRow, match="89,478,485"):
        prepared(bytes(png))
