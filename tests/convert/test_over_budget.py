import pytest

from tests.factories.energon import chat
from tests.factories.images import decode, jpeg
from tests.factories.sources import row, write_files, write_jsonl
from tests.support import by_id, reasons


@pytest.fixture(autouse=True)
def rows(source):
    write_files(source, {"large.jpg": jpeg(1280, 960), "small.jpg": jpeg()})
    many = {"messages": chat("<image>Q1", "A1", "<image>" * 10 + "Q2", "A2"), "images": ["small.jpg"] * 11}
    write_jsonl(
        source / "rows.jsonl",
        [
            row("fine", image="small.jpg"),
            row("large", "<image><image>Where?", "At [10, 20, 300, 400].", images=["large.jpg"] * 2),
            {"id": "wordy", "messages": chat("<image>Q1", "A1", "Q2", "the " * 1500), "image": "small.jpg"},
            {"id": "many", **many},
            row("hopeless", "the " * 1500),
        ],
    )


def test_keep_writes_everything_and_says_what_will_be_lost(prepare):
    summary = prepare(seq_length=1024)
    assert summary["verdicts"] == {"ok": 1, "truncated": 1, "corrupted": 0, "dropped": 2, "skipped": 1}
    assert {cause["code"]: cause["samples"] for cause in summary["causes"]} == {
        "answer_beyond_length": 2,
        "text_cut": 1,
        "too_many_images": 1,
    }


def test_drop_rejects_it(out, prepare):
    prepare(seq_length=1024, over_budget="drop")
    assert list(by_id(out)) == ["fine"] and set(reasons(out).values()) == {"over_budget"}


def test_fit_saves_what_it_can_and_records_how(out, prepare):
    summary, samples = prepare(seq_length=1024, over_budget="fit"), by_id(out)
    assert summary["verdicts"]["ok"] == len(samples) == 4 and reasons(out) == {"hopeless": "over_budget"}
    assert {id: sample["meta.json"]["repairs"] for id, sample in samples.items()} == {
        "fine": ["tags_prepended"],
        "large": ["images_shrunk", "pixel_boxes_may_be_stale"],
        "wordy": ["turns_removed"],
        "many": ["turns_removed"],
    }
    width, height = decode(samples["large"]["jpgs"][0]).size
    assert 400_000 < width * height < 540_000  # As large as fits.
    assert (samples["many"]["json"], len(samples["many"]["jpgs"])) == (chat("<image>Q1", "A1"), 1)
