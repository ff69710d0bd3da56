"""curate's --dedupe and --against."""

import pytest
from PIL import Image

from tests.factories.energon import chat, members, write_dataset
from tests.factories.images import decode, encode, jpeg, photo
from tests.factories.lookalikes import ALTERATIONS, chart, document
from tests.factories.sources import write_files
from tests.support import removed, stored
from vlmprep import UsageError, api
from vlmprep.commands.curate import gallery
from vlmprep.media.likeness import are_alike, sketch

PICTURES = {
    "photo": lambda seed: photo(320, 240, seed),
    "chart": lambda seed: chart(0, seed, 12),
    "document": document,
}


def about(*images, question="What?", videos=()):
    parts = [{"type": "image"}] * len(images) + [{"type": "video"}] * len(videos)
    return members(chat([*parts, {"type": "text", "text": question}], "That."), images, videos)


@pytest.fixture
def twins(tmp_path, out, model):
    """Each removed key with its twin."""

    def run(train, val=None, **options):
        api.curate(write_dataset(tmp_path / "in", train, val), out, model=model, num_workers=1, **options)
        assert len(stored(out)) + len(removed(out)) == len(train) + len(val or {})
        return {line["key"]: line["twin"] for line in removed(out)}

    return run


@pytest.mark.parametrize("kind", PICTURES)
@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_a_copy_is_alike_and_a_lookalike_is_not(kind, alteration):
    original = sketch(encode(PICTURES[kind](0), "PNG"))
    copy, *others = (sketch(ALTERATIONS[alteration](PICTURES[kind](seed))) for seed in range(4))
    assert are_alike(original, copy)
    assert not any(are_alike(original, other) for other in others)


@pytest.mark.parametrize(
    ("dedupe", "expected"), [("exact", {"same": "first"}), ("near", {"same": "first", "altered": "first"})]
)
def test_duplicates_share_their_text_and_all_their_pictures(twins, dedupe, expected):
    one, two, three = (jpeg(320, 240, seed) for seed in range(3))
    samples = {
        "first": about(one, two),
        "same": about(one, two),
        "altered": about(*(ALTERATIONS["all"](decode(each)) for each in (one, two))),
        "other_question": about(one, two, question="Why?"),
        "other_second": about(one, three),
        "swapped": about(two, one),
        "fewer": about(one),
    }
    assert twins(samples, dedupe=dedupe) == expected


def test_the_held_out_twin_stays(twins):
    train, val = {"a": about(jpeg()), "text": about()}, {"b": about(jpeg()), "words": about()}
    assert twins(train, val, dedupe="exact") == {"a": "b", "text": "words"}


def test_a_thousand_copies_are_not_compared_with_each_other(twins, monkeypatch):
    comparisons = []
    monkeypatch.setattr(gallery, "are_alike", lambda *pair: comparisons.append(0) or are_alike(*pair))
    copies = {f"k{n}": about(encode(photo(), comment=str(n))) for n in range(1000)}
    assert set(twins(copies, dedupe="near").values()) == {"k0"}
    assert len(comparisons) == 999


def test_a_benchmarks_picture_is_a_leak_whatever_the_text(twins, tmp_path, out):
    write_files(tmp_path / "bench", {"charts/é.png": encode(chart(1, 1), "PNG"), "cut.jpg": jpeg()[:99]})
    copy = ALTERATIONS["halved"](chart(1, 1))
    train = {"leak": about(jpeg(), copy), "other_numbers": about(encode(chart(1, 2))), "text": about()}
    assert twins(train, {"val": about(copy)}, against=[tmp_path / "bench"]) == {"leak": "charts/é.png"}
    api.stats(out, html=tmp_path / "report.html")
    assert "charts/é.png" in (tmp_path / "report.html").read_text()


def test_clips_leak_by_their_frames_and_not_by_a_title_card(twins, tmp_path):
    title, black = encode(document(0)), encode(Image.new("RGB", (160, 120)))
    ours, theirs = ([jpeg(160, 120, seed + n) for n in range(6)] for seed in (0, 50))
    benchmark = write_dataset(tmp_path / "bench", {"q": about(videos=[[title, black, *theirs]])})
    train = {
        "thinned": about(videos=[[ALTERATIONS["re-encoded"](decode(each)) for each in theirs[::2]]]),
        "still": about(theirs[3]),
        "same_title": about(videos=[[title, black, *ours]]),
    }
    assert twins(train, against=[benchmark]) == {"thinned": "bench/q", "still": "bench/q"}


def test_against_itself_means_its_held_out_samples(twins, tmp_path):
    train = {"leak": about(jpeg(seed=1)), "clean": about(jpeg(seed=2))}
    val = {"held": about(jpeg(seed=1), question="Why?")}
    assert twins(train, val, against=[tmp_path / "in"]) == {"leak": "in/held"}


def test_against_itself_needs_a_held_out_sample(twins, tmp_path):
    with pytest.raises(UsageError, match="no val or test"):
        twins({"a": about(jpeg())}, against=[tmp_path / "in"])
