"""Clips whose frames spell their own number."""

import io
from fractions import Fraction

import av
import numpy as np

from tests.factories.images import decode

BITS = 12
PATCH_COLOUR = (200, 60, 40)
X264 = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0", "crf": "12"}


def numbered(number, width=192, height=96):
    """The top half holds the number's bits, and the bottom left quarter a known colour."""
    pixels = np.full((height, width, 3), 128, np.uint8)
    bits = (number >> (np.arange(width) * BITS // width)) & 1
    pixels[: height // 2] = np.where(bits, 235, 20)[None, :, None]
    pixels[height // 2 :, : width // 2] = PATCH_COLOUR
    return pixels


def number_in(frame):
    pixels = np.asarray(decode(frame).convert("L"))
    height, width = pixels.shape
    return sum(int(pixels[height // 4, int((bit + 0.5) * width / BITS)] > 128) << bit for bit in range(BITS))


def colour_in(frame):
    image = decode(frame).convert("RGB")
    return image.getpixel((image.width // 4, image.height * 3 // 4))


def clip(
    frames=50,
    *,
    container="mp4",
    codec="libx264",
    options=None,
    rate=25,
    size=(192, 96),
    pix_fmt="yuv420p",
    times_ms=None,
    first=0,
    colour=None,
    draw=numbered,
    set_up=lambda stream: None,
    container_options=None,
):
    """An encoded clip. `colour` is a colorspace's name, its tag, and 1 for limited or 2 for full range."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container, container_options=container_options or {}) as file:
        stream = file.add_stream(
            codec, rate=rate, options=dict(X264 if options is None and codec == "libx264" else options or {})
        )
        stream.width, stream.height, stream.pix_fmt = *size, pix_fmt
        tick = Fraction(1, 1000) if times_ms else 1 / Fraction(rate)
        stream.codec_context.time_base = tick
        conversion = {}
        if colour:
            stream.codec_context.colorspace, stream.codec_context.color_range = colour[1:]
            conversion = {"dst_colorspace": colour[0], "dst_color_range": colour[2]}
        set_up(stream)
        for index in range(len(times_ms) if times_ms else frames):
            frame = av.VideoFrame.from_ndarray(draw(first + index, *size), format="rgb24")
            frame = frame.reformat(format=pix_fmt, **conversion)
            frame.pts, frame.time_base = times_ms[index] if times_ms else index, tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return buffer.getvalue()


def silence(cover=None):
    """An MP4 with sound, and perhaps a JPEG as its cover, but no video."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as file:
        sound = file.add_stream("aac", rate=8000, layout="mono")
        if cover:
            _add_cover(file, cover)()
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), format="fltp", layout="mono")
        samples.sample_rate = 8000
        file.mux(sound.encode(samples) + sound.encode())
    return buffer.getvalue()


def _add_cover(file, cover):
    stream = file.add_stream("mjpeg")
    stream.width, stream.height, stream.pix_fmt = *decode(cover).size, "yuvj420p"
    stream.disposition = av.stream.Disposition.attached_pic
    packet = av.Packet(cover)
    packet.stream, packet.pts, packet.dts = stream, 0, 0
    return lambda: file.mux(packet)


def remuxed(data, container="mp4", shift_seconds=0, cover=None):
    """The same packets, at other times. In an MP4, those before 0 get hidden by an edit list."""
    buffer = io.BytesIO()
    with av.open(io.BytesIO(data)) as original, av.open(buffer, "w", format=container) as file:
        write_cover = _add_cover(file, cover) if cover else lambda: None
        stream = file.add_stream_from_template(original.streams.video[0])
        write_cover()
        for packet in original.demux(video=0):
            if packet.size:
                shift = round(shift_seconds / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                file.mux(packet)
    return buffer.getvalue()
