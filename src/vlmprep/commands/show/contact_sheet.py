"""A sample's images and frames as one picture."""

import io
import math
from pathlib import Path

from PIL import Image, ImageDraw

from vlmprep.core.errors import UsageError
from vlmprep.core.rejects import BadRow
from vlmprep.dataset.contents import Contents
from vlmprep.media.image_repair import thumbnail

_CELL = 240


def save_contact_sheet(contents: Contents, path: Path) -> None:
    cells = [(f"image {number}", image) for number, image in enumerate(contents.imgs)]
    for number, frames in enumerate(contents.videos):
        labels = [f"{time} s" for time in contents.times(number) or []] or map(str, range(len(frames)))
        cells += [(f"video {number}: {label}", frame) for label, frame in zip(labels, frames, strict=True)]
    if not cells:
        raise UsageError("This sample has no image or frame for a contact sheet.")
    columns, step = min(len(cells), 6), _CELL + 24
    sheet = Image.new("RGB", (columns * step, math.ceil(len(cells) / columns) * step), "white")
    for place, (label, data) in enumerate(cells):
        left, top = place % columns * step + 12, place // columns * step + 4
        try:
            sheet.paste(thumbnail(data, _CELL), (left, top + 16))
        except BadRow:
            label += " does not decode"
        ImageDraw.Draw(sheet).text((left, top), label, "black")
    try:
        form = Image.registered_extensions()[path.suffix.lower()]
        sheet.save(content := io.BytesIO(), form)
        path.write_bytes(content.getvalue())
    except (KeyError, ValueError) as error:
        raise UsageError(
            f"--contact-sheet {path} must end in an image's extension, such as .jpg or .png."
        ) from error
