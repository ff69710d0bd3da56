"""Boxes in the target's own convention, on the image as it is stored."""

import json
import re
from collections.abc import Sequence

from vlmprep.core.sample import BadRow, Box, Message, Picture
from vlmprep.media.images import opened, orientation
from vlmprep.models.families.family import BoxFormat
from vlmprep.sources.mapping.marks import MARK, bad_box

Size = tuple[int, int]

_OVERHANG = 0.02  # Annotators' boxes often end a little outside the image.
_JSON_VALUE = re.compile(r'"\s*:\s*\[?\s*\Z')
_JSON_STRING = re.compile(r'"\s*:\s*"[^"]*\Z')


def on_picture(box: Box, file: bytes, picture: Picture) -> Box:
    """In fractions of `picture`, which is `file` turned upright and perhaps padded. Raises BadRow."""
    try:
        with opened(file) as image:
            (width, height), turn = image.size, orientation(image)
    except BadRow:  # Its metadata was too large, and has been removed.
        width, height, turn = picture.width, picture.height, 1
    xs = [number / (box.scale or width) for number in box.numbers[::2]]
    ys = [number / (box.scale or height) for number in box.numbers[1::2]]
    if not all(-_OVERHANG <= share <= 1 + _OVERHANG for share in xs + ys):
        raise bad_box(f"{list(box.numbers)} lies outside its image of {width}x{height}")
    if not box.scale and len(xs) == 2 and max(box.numbers) <= 1 < min(width, height):
        raise bad_box(
            f"{list(box.numbers)} is in fractions, not pixels. Give bbox_type norm1, or box(..., scale=1)"
        )
    if turn >= 5:
        xs, ys, width, height = ys, xs, height, width
    xs = [1 - x for x in xs] if turn in (2, 3, 6, 7) else xs
    ys = [1 - y for y in ys] if turn in (3, 4, 7, 8) else ys
    xs = sorted(min(max(x, 0), 1) * width / picture.width for x in xs)
    ys = sorted(min(max(y, 0), 1) * height / picture.height for y in ys)
    return Box(tuple(number for point in zip(xs, ys, strict=True) for number in point), box.image, 1)


def spelled(
    messages: list[Message], marked: Sequence[Box | str], grids: list[Size], form: BoxFormat
) -> list[Message]:
    """`grids` are the width and height that each image's boxes count in."""

    def spell(match: re.Match[str]) -> str:
        if int(match[1]) >= len(marked):
            return match[0]
        item, before = marked[int(match[1])], match.string[max(match.start() - 200, 0) : match.start()]
        if isinstance(item, str):
            in_json = _JSON_STRING.search(before)
            return json.dumps(item, ensure_ascii=False)[1:-1] if in_json else form.name.format(item)
        numbers = [round(share * grids[item.image][n % 2]) for n, share in enumerate(item.numbers)]
        if _JSON_VALUE.search(before):
            return str(numbers)
        return form.box.format(
            ",".join(f"({x},{y})" for x, y in zip(numbers[::2], numbers[1::2], strict=True))
        )

    return [turn | {"content": MARK.sub(spell, turn["content"])} for turn in messages]
