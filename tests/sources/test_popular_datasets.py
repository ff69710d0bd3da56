"""The manual's command for each popular dataset, on generated rows of its shape."""

import json
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.factories.images import jpeg
from tests.factories.sources import row, write_files, write_jsonl, write_zip
from tests.factories.videos import clip
from tests.support import PROJECT, stored
from vlmprep.cli.app import app

COMMANDS = dict(
    re.findall(
        r"^\| ([^|]+) \|.*\| `([^`]+)` \|$", (PROJECT / "docs/reference/datasets.md").read_text(), re.M
    )
)
del COMMANDS["Dataset"]
IMAGE, OTHER = ({"bytes": jpeg(200, 100, seed=seed), "path": None} for seed in (0, 1))
ASKED = {"image": IMAGE, "question": "What?"}
BOX = "<|box_start|>(100,100),(500,500)<|box_end|>"
PAIRS = [["<image>Who?", "Me.", "When?", "Now."]]


def located(name):
    return [f"<image>Locate <|object_ref_start|>{name}<|object_ref_end|>.", BOX]


# Each has its file, its rows, and the texts of the samples that they should give.
SHAPES = {
    "ScienceQA": (
        "data/train.parquet",
        [
            ASKED | {"choices": ["cat", "mug"], "answer": 1, "hint": "", "lecture": "Mugs."},
            {"image": None, "question": "Why?", "choices": ["2", "0", "7"], "answer": 0, "hint": "Read."},
        ],
        [["<image>What?\nA. cat\nB. mug", "B. mug"], ["Read.\nWhy?\nA. 2\nB. 0\nC. 7", "A. 2"]],
    ),
    "A-OKVQA": (
        "data/train.parquet",
        [ASKED | {"choices": ["cat", "mug"], "correct_choice_idx": 0, "direct_answers": "['cat', 'pet']"}],
        [["<image>What?\nA. cat\nB. mug", "A. cat"]],
    ),
    "NExT-QA": (
        "MC/test.parquet",
        [{"video": 4010069381, "question": "how", "answer": 4} | {f"a{n}": "vwxyz"[n] * 2 for n in range(5)}],
        [["<video>how\nA. vv\nB. ww\nC. xx\nD. yy\nE. zz", "E. zz"]],
    ),
    "MMMU": (
        "Art/validation.parquet",
        [
            {"question": "Like <image 1>?", "options": "['<image 2>', 'None']", "answer": "A"}
            | {"image_1": IMAGE, "image_2": OTHER, "image_3": None},
            {"question": "<image 1> Sum?", "options": "[]", "answer": "3", "image_1": IMAGE},
        ],
        [["Like <image>?\nA. <image>\nB. None", "A. image 2"], ["<image> Sum?", "3"]],
    ),
    "VQAv2": (
        "data/validation.parquet",
        [ASKED | {"answers": [{"answer": a, "answer_id": n} for n, a in enumerate(("cup", "mug", "Mug"))]}],
        [["<image>What?", "mug"]],
    ),
    "DocVQA": ("DocVQA/validation.parquet", [ASKED | {"answers": ["1", "one"]}], [["<image>What?", "1"]]),
    "TextCaps": (
        "data/train.parquet",
        [ASKED | {"caption_str": ["A sign.", "Words."]}],
        [["<image>What?", "A sign."], ["<image>What?", "Words."]],
    ),
    "COCO captions": (
        "data/val.parquet",
        [ASKED | {"answer": ["A wall.", "Red."], "file_name": "1.jpg", "coco_url": "http://a.example/1.jpg"}],
        [["<image>What?", "A wall."], ["<image>What?", "Red."]],
    ),
    "OCR-VQA": (
        "data/train.parquet",
        [
            {"image": IMAGE, "image_url": "http://a.example/1.jpg"}
            | {"questions": ["Who?", "When?"], "answers": ["Me.", "Now."]}
        ],
        PAIRS,
    ),
    "PixMo-Docs": (
        "charts/train.parquet",
        [{"image": IMAGE, "questions": {"question": ["Who?", "When?"], "answer": ["Me.", "Now."]}}],
        PAIRS,
    ),
    "ChartQA": (
        "data/train.parquet",
        [{"image": IMAGE, "query": "Top?", "label": ["7"]}],
        [["<image>Top?", "7"]],
    ),
    "geometry3k": (
        "data/train.parquet",
        [{"images": [IMAGE], "problem": "<image>Find x.", "answer": "3"}],
        [["<image>Find x.", "3"]],
    ),
    "RLAIF-V": (
        "rows.parquet",
        [ASKED | {"chosen": "Good.", "rejected": "Bad.", "image_path": "coco/1.jpg"}],
        [["<image>What?", "Good."]],
    ),
    "RefCOCO": (
        "data/val.parquet",
        [ASKED | {"answer": ["left mug", "a cup"], "bbox": [20.0, 10, 80, 40], "file_name": "1_2.jpg"}],
        [located("left mug"), located("a cup")],
    ),
    "FineVision": (
        "chartqa/train.parquet",
        [
            {"images": [IMAGE], "texts": [{"user": "Q", "assistant": str(n)}], "relevance_min": n}
            for n in (3, None, 5)
        ],
        [["<image>Q", "5"]],
    ),
    "ms-swift grounding": (
        "grounding.jsonl",
        [
            row("a", "<image>Locate <ref-object>.", "<bbox>", images=["pictures/a.jpg"])
            | {"objects": {"ref": ["it"], "bbox": [[20, 10, 100, 50]]}}
        ],
        [located("it")],
    ),
    "InternVL": ("notes/a.jsonl", [row("a", "<image>Q", "A", image="a.jpg")], [["<image>Q", "A"]]),
}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() | SHAPES.keys()))
def test_the_command_gives_the_right_conversations(name, source, out, model):
    (file, rows, expected), (given, *flags) = SHAPES[name], shlex.split(COMMANDS[name])
    (source / file).parent.mkdir(exist_ok=True)
    if file.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), source / file)
        write_zip(source / "videos.zip", {"NExTVideo/4010069381.mp4": clip()})
    else:
        write_jsonl(source / file, rows)
        mixture = {"pets": {"root": "pictures/", "annotation": file, "repeat_time": 1}}
        write_files(source, {"pictures/a.jpg": IMAGE["bytes"], "meta.json": json.dumps(mixture)})
    place = source if "/" in given else source / given
    options = ["--output-dir", out, "--model", model, "--num-workers", 1]
    done = CliRunner().invoke(app, ["prepare", *map(str, [place, *flags, *options])], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert [[turn["content"] for turn in sample["json"]] for sample in stored(out).values()] == expected
