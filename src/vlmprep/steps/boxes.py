"""Boxes in the target's own convention, on the image as it is stored."""

import json
import re
from collections.abc import Sequence

from vlmprep.core.conversation import TAG, WRITTEN_BOX, WRITTEN_POINT, largest_written
from vlmprep.core.rejects import BadRow, Reason, Repair
from vlmprep.core.sample import Box, Picture, Sample
from vlmprep.media.images import opened, orientation
from vlmprep.models.families.family import BoxFormat
from vlmprep.sources.mapping.marks import MARK, bad_box
from vlmprep.steps.shapes import Fitter
from vlmprep.steps.step import Stores

Size = tuple[int, int]

_OVERHANG = 0.02  # Annotators' boxes often end a little outside the image.
_ABOUT_PLACES = re.compile(
    r"box|region|area|coordinat|locat|position|ground|detect|point|where|find|click|tap\b|crop|框|坐标|位置|区域",
    re.IGNORECASE,
)
_JSON_VALUE = re.compile(r'"\s*:\s*\[?\s*\Z')
_JSON_STRING = re.compile(r'"\s*:\s*"[^"]*\Z')


def fill_boxes(sample: Sample, stores: Stores, fitter: Fitter) -> None:
    if not sample.marked:
        return
    images, target = sample.images, fitter.target

    def placed(box: Box) -> Box:
        if not 0 <= box.image < len(images):
            raise bad_box(f"a box is on image {box.image}, counted from 0, of {len(images)}")
        image = images[box.image]
        image.box_grid = fitter.box_grid(image.picture.width, image.picture.height)
        return _on_picture(box, stores(sample.places).image(image.source), image.picture)

    for name in (item for item in sample.marked if isinstance(item, str)):
        if TAG.search(name) or target.prompts.control_tokens_in(name):
            raise BadRow(Reason.CONTROL_TOKEN, f"an object is called {name!r}, which holds a tag")
    marked = [placed(item) if isinstance(item, Box) else item for item in sample.marked]
    if (form := target.family.boxes) is None:
        raise bad_box(f"{target.family.name} has no convention for boxes that vlmprep knows. Spell them out")
    grids = [image.box_grid or (0, 0) for image in images]
    for turn in sample.turns:
        turn.parts = [_spelled(p, marked, grids, form) if isinstance(p, str) else p for p in turn.parts]
    sample.repaired(Repair.BOXES_FILLED)


def follow_written_boxes(sample: Sample, stores: Stores, fitter: Fitter, units: str | None) -> None:
    """Boxes that the text spells out in pixels follow their picture, if that is turned or resized."""
    texts = [part for turn in sample.turns for part in turn.parts if type(part) is str]
    right, bottom = largest_written(texts)
    if not right + bottom or units == "none" or sample.marked:
        return
    images = sample.images
    if any(image.box_grid for image in images) or not (units or _ABOUT_PLACES.search(" ".join(texts))):
        return
    scale = form.scale if (form := fitter.target.family.boxes) else None
    if not images:
        are_pixels = units == "pixels" or (form and not units and (not scale or max(right, bottom) > scale))
        if sample.videos and are_pixels:
            raise bad_box("pixel boxes can't follow resized frames. If they are none, add --box-units none")
        return
    sizes = [(image.picture.width, image.picture.height) for image in images]
    is_turned = Repair.EXIF_ORIENTATION_APPLIED in sample.repairs
    holding = [
        size
        for size in sizes
        if max(size) + 1 >= max(right, bottom) and (is_turned or _holds(size, right, bottom))
    ]
    if not units and not (sample.boxes_in_pixels and holding):
        stays = not is_turned and all(fitter.trained_size(*size) == size for size in holding)
        if (
            stays
            or not holding
            or (scale and max(right, bottom) <= scale < max(map(max, holding)) and not is_turned)
        ):
            return
        if scale and max(right, bottom) <= scale:
            raise bad_box("its boxes may be in pixels or in thousandths. Say which with --box-units")
    if units == "thousandths" and scale == 1000:
        grids = [(scale, scale)] * len(images)  # They are the model's own, whatever becomes of the picture.
    elif len(images) > 1 and (is_turned or len(set(sizes)) > 1):
        raise bad_box(
            "its boxes can't follow their picture, since it is unclear which that is. Give them in objects"
        )
    else:
        grids = [fitter.box_grid(*size) if form else size for size in sizes]
        file, unit = stores(sample.places).image(images[0].source), 1000 if units == "thousandths" else None

        def moved(match: re.Match[str]) -> str:
            box = _on_picture(Box(tuple(map(float, match.groups())), 0, unit), file, images[0].picture)
            numbers = iter(round(share * grids[0][n % 2]) for n, share in enumerate(box.numbers))
            name, _, corners = match[0].rpartition(":")  # A point's name may hold a digit.
            return name + ":" * bool(name) + re.sub(r"\d+", lambda _: str(next(numbers)), corners)

        for turn in sample.turns:
            turn.parts = [
                WRITTEN_POINT.sub(moved, WRITTEN_BOX.sub(moved, p)) if isinstance(p, str) else p
                for p in turn.parts
            ]
        sample.repaired(Repair.BOXES_MOVED)
    for image, grid in zip(images, grids, strict=True):
        image.box_grid = grid if form else None


def _holds(size: Size, right: int, bottom: int) -> bool:
    return right <= size[0] + 1 and bottom <= size[1] + 1


def _on_picture(box: Box, file: bytes, picture: Picture) -> Box:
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


def _spelled(text: str, marked: Sequence[Box | str], grids: list[Size], form: BoxFormat) -> str:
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

    return MARK.sub(spell, text)
