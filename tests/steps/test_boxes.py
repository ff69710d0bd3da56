"""A box must lie on the same thing in the stored image as it did in the source's."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from transformers import AutoImageProcessor

from tests.factories.images import decode, encode, jpeg
from tests.factories.sources import row
from tests.support import by_id, reasons
from vlmprep import api


def grounded(id, image, box, answer="<bbox>", **objects):
    return row(
        id, "<image>Find it.", answer, images=[image], objects={"ref": ['a "mug"'], "bbox": [box]} | objects
    )


def drawn(size, box, orientation=1):
    image, exif = Image.new("RGB", size, "white"), Image.Exif()
    image.paste("black", box)
    exif[0x0112] = orientation
    return encode(image, "PNG", exif=exif)


def numbers(sample):
    return [int(number) for number in re.findall(r"\d+", sample["json"][1]["content"])]


def dark_part(sample):
    """In fractions of the stored image."""
    image = decode(sample["jpgs"][0]).convert("L")
    return np.array(image.point(lambda value: value < 128).getbbox()) / (image.size * 2)


def test_boxes_follow_turning_and_padding(prepare, out):
    rows = [
        grounded(str(turn), drawn((200, 100), (20, 10, 80, 70), turn), [20, 10, 80, 70])
        for turn in range(1, 9)
    ]
    summary = prepare([*rows, grounded("thin", drawn((3000, 10), (300, 2, 900, 8)), [300, 2, 900, 8])])
    assert summary["repairs_by_kind"]["aspect_ratio_padded"] == 1 and summary["verdicts"]["ok"] == 9
    for sample in by_id(out).values():
        assert numbers(sample) == pytest.approx(dark_part(sample) * 1000, abs=1)


def test_pixel_boxes_are_those_of_the_image_that_the_processor_makes(prepare, out, model_of, model):
    folder, box = model_of("qwen2.5-vl"), (400, 300, 1200, 900)
    rows = [
        grounded("a", drawn((2000, 1500), box), box),
        grounded("b", drawn((1200, 900), box), box) | {"system": "the " * 900},
    ]
    summary = prepare(rows, model=folder, over_budget="fit", seq_length=1500, min_pixels=3136)
    assert summary["repairs_by_kind"] == {"boxes_filled": 1} and reasons(out) == {"b": "over_budget"}
    sample, processor = by_id(out)["a"], AutoImageProcessor.from_pretrained(folder)
    size = {"shortest_edge": 3136, "longest_edge": 1003520}
    _, height, width = processor(images=decode(sample["jpgs"][0]), size=size)["image_grid_thw"][0].tolist()
    assert numbers(sample) == pytest.approx(dark_part(sample) * [width, height, width, height] * 14, abs=1)
    assert api.validate(out, real_samples="none", num_workers=1)["ok"]
    for other in ({"model": model}, {"max_pixels": 100_000}):
        assert "wrong_box_convention" in str(api.stats(out, num_workers=1, **other)["causes"])
        assert not api.validate(out, real_samples="none", num_workers=1, **other)["ok"]


def test_forms_and_faults(prepare, out):
    image, in_json = jpeg(200, 100), '{"bbox_2d": <bbox>, "label": "<ref-object>"}'
    prepare(
        [
            grounded("json", image, [0.1, 0.2, 0.5, 1], in_json, bbox_type="norm1"),
            grounded("point", image, [100, 25]),
            grounded("outside", image, [0, 0, 500, 500]),
            grounded("fractions", image, [0.1, 0.2, 0.5, 1]),
            grounded("xywh", image, [100, 50, 20, 20]),
            grounded("elsewhere", image, [1, 2, 30, 40], image_id=[1]),
            grounded("two", image, [1, 2, 30, 40], "<bbox><bbox>"),
        ]
    )
    answers = {id: sample["json"][1]["content"] for id, sample in by_id(out).items()}
    assert json.loads(answers["json"]) == {"bbox_2d": [100, 200, 500, 1000], "label": 'a "mug"'}
    assert answers["point"] == "<|box_start|>(500,250)<|box_end|>"
    bad = dict.fromkeys(("outside", "fractions", "xywh", "elsewhere"), "bad_box")
    assert reasons(out) == bad | {"two": "unfilled_placeholder"}


def spelled(id, size, box, orientation=1):
    return row(id, "<image>Find it.", str(list(box)), images=[drawn(size, box, orientation)])


@pytest.mark.parametrize("orientation", [1, 6])
def test_pixel_boxes_in_the_text_follow_their_picture(prepare, out, orientation):
    summary = prepare([spelled("a", (2000, 1500), (1135, 114, 1916, 672), orientation)])
    assert summary["repairs_by_kind"]["boxes_moved"] == 1
    assert numbers(by_id(out)["a"]) == pytest.approx(dark_part(by_id(out)["a"]) * 1000, abs=1)


def test_boxes_that_may_be_thousandths_are_left_unless_the_flag_says_pixels(prepare, out):
    rows = [spelled("a", (2000, 1500), (200, 150, 1000, 750))]
    for units, expected in ((None, [200, 150, 1000, 750]), ("pixels", [100, 100, 500, 500])):
        prepare(rows, box_units=units, overwrite=True)
        assert numbers(by_id(out)["a"]) == expected


def test_a_small_box_is_in_pixels_where_other_rows_of_its_file_are(prepare, out):
    size = (2000, 1500)
    prepare([spelled("small", size, (200, 150, 1000, 750)), spelled("large", size, (1135, 114, 1916, 672))])
    assert numbers(by_id(out)["small"]) == [100, 100, 500, 500]


def test_boxes_that_cannot_follow_are_rejected(prepare, out):
    two = spelled("two", (2000, 1500), (1135, 114, 1916, 672))
    two["images"].append(jpeg(1990, 900))
    unclear = spelled("unclear", (800, 600), (10, 20, 300, 400), 6)
    for rejected in (two, unclear):  # Apart, since the first would show the units of the second.
        prepare([rejected, row("plain")], overwrite=True)
        assert reasons(out) == {rejected["id"]: "bad_box"}


def test_curate_moves_the_boxes_of_a_picture_that_it_shrinks(prepare, out, tmp_path):
    prepare([spelled("a", (2000, 1500), (1135, 114, 1916, 672))], box_units="none")
    api.curate(out, tmp_path / "small", seq_length=512, over_budget="fit", num_workers=1)
    (sample,) = by_id(tmp_path / "small").values()
    assert numbers(sample) == pytest.approx(dark_part(sample) * 1000, abs=3)
