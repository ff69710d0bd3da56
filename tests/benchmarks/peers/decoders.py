"""Other ways to get given frames of clips as JPEG files. Each uses one thread."""

import json
import subprocess
import sys
from itertools import groupby
from pathlib import Path

from PIL import Image

QUALITY = 90


def save(image, folder, number):
    image.save(folder / f"{number:06}.jpg", quality=QUALITY)


def pyav(path, numbers, size, folder):
    import av

    with av.open(path) as file:
        file.streams.video[0].codec_context.thread_count = 1
        for number, frame in enumerate(file.decode(video=0)):
            if number in numbers:
                save(frame.to_image(width=size[0], height=size[1]), folder, number)


def ffmpeg(path, numbers, size, folder):
    chosen = "+".join(f"eq(n,{number})" for number in numbers)
    command = [
        "ffmpeg",
        "-nostdin",
        "-v",
        "error",
        "-threads",
        "1",
        "-i",
        path,
        "-an",
        "-filter_threads",
        "1",
    ]
    command += ["-vf", f"select='{chosen}',scale={size[0]}:{size[1]}", "-fps_mode", "passthrough"]
    subprocess.run([*command, "-threads", "1", "-q:v", "2", folder / "%06d.jpg"], check=True)


def decord(path, numbers, size, folder):
    from decord import VideoReader

    reader = VideoReader(path, width=size[0], height=size[1], num_threads=1)
    for number, pixels in zip(numbers, reader.get_batch(numbers).asnumpy(), strict=True):
        save(Image.fromarray(pixels), folder, number)


def torchcodec(path, numbers, size, folder):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    decoder = VideoDecoder(
        path, dimension_order="NHWC", num_ffmpeg_threads=1, transforms=[Resize(size[::-1])]
    )
    for number, pixels in zip(numbers, decoder.get_frames_at(numbers).data, strict=True):
        save(Image.fromarray(pixels.numpy()), folder, number)


def needed_packets(path, numbers, size, folder):
    """The floor: in each closed GOP, the reference frames up to the last wanted one. Writes nothing."""
    import av

    with av.open(path) as file:
        codec = file.streams.video[0].codec_context
        codec.thread_count = 1
        packets = [packet for packet in file.demux(video=0) if packet.size]
        shown = sorted(packet.pts for packet in packets)
        wanted, keyframes, found = {shown[number] for number in numbers}, [0], 0

        def gop_of(packet):
            keyframes[0] += packet.is_keyframe
            return keyframes[0]

        for _, members in groupby(packets, gop_of):
            gop = list(members)
            while gop and gop[-1].pts not in wanted:
                gop.pop()
            for packet in [*gop, None] if gop else []:
                codec.skip_frame = "NONREF" if packet and packet.pts not in wanted else "DEFAULT"
                found += sum(frame.pts in wanted for frame in codec.decode(packet))
            codec.flush_buffers()
    assert found == len(numbers)


if __name__ == "__main__":
    name, work, out = sys.argv[1:]
    for place, clip in enumerate(json.loads(Path(work).read_text())):
        (folder := Path(out, str(place))).mkdir(parents=True)
        globals()[name](clip["path"], clip["numbers"], clip["size"], folder)
