"""A sample's pictures for a web page, with the boxes that its text spells out."""

from typing import Any

from vlmprep.core.conversation import WRITTEN_BOX, text_of
from vlmprep.dataset.contents import Contents
from vlmprep.dataset.format.codec import box_grid
from vlmprep.dataset.judged import Judged
from vlmprep.media.image_repair import data_uri


def pictures_of(contents: Contents, judged: Judged) -> list[dict[str, Any]]:
    boxes = _boxes(contents, judged)
    pictures = [
        {"label": f"image {number + 1}", "uri": data_uri(image, 420), "boxes": boxes.get(number, [])}
        for number, image in enumerate(contents.imgs)
    ]
    for number, frames in enumerate(contents.videos):
        times = [f"{time:g} s" for time in contents.times(number) or []]
        labels = times or [f"frame {at + 1}" for at in range(len(frames))]
        pictures += [
            {"label": f"video {number + 1}, {label}", "uri": data_uri(frame, 160), "boxes": []}
            for label, frame in zip(labels, frames, strict=True)
        ]
    return pictures


def _boxes(contents: Contents, judged: Judged) -> dict[int, list[list[float]]]:
    """Left, top, width and height in percent. None are drawn where several images may own them."""
    grids = {n: grid for n in range(len(contents.imgs)) if (grid := box_grid(contents, n))}
    if not grids and len(contents.imgs) == 1:
        widths, heights = judged.rules.box_grids(judged.samples.images, judged.setup.budget)
        grids = {0: (int(widths[0]), int(heights[0]))}
    if len(grids) != 1 or not contents.conversation:
        return {}
    ((image, (width, height)),) = grids.items()
    text = "\n".join(text_of(turn["content"]) for turn in contents.conversation.messages)
    corners = (map(int, box) for box in WRITTEN_BOX.findall(text))
    return {
        image: [
            [
                100 * left / width,
                100 * top / height,
                100 * (right - left) / width,
                100 * (bottom - top) / height,
            ]
            for left, top, right, bottom in corners
            if left < right <= width and top < bottom <= height
        ]
    }
