import pytest

from tests.factories.energon import chat
from vlmprep.core.rejects import BadRow
from vlmprep.core.sample import Clip
from vlmprep.sources.mapping.binding import bound_turns
from vlmprep.sources.mapping.row import Row


def repaired(contents, images, videos):
    turns, _ = bound_turns(Row(chat(*contents), ["a.jpg"] * images, [Clip("a.mp4")] * videos))
    return tuple(turn.text for turn in turns)


@pytest.mark.parametrize(
    ("given", "images", "videos", "expected"),
    [
        (("Q", "A"), 1, 1, ("<image><video>Q", "A")),
        (("<image>\nQ", "A"), 0, 1, ("<video>\nQ", "A")),
        (("<image>Q", "A"), 1, 1, ("<video><image>Q", "A")),
        (("<image> tag the objects", "A"), 1, 0, ("<image> tag the objects", "A")),
        (("<video>Q", "Use the <video> element."), 0, 1, ("<video>Q", "Use the <video > element.")),
        (("Q", "Use HTML's <video> element."), 0, 1, ("<video>Q", "Use HTML's <video > element.")),
        (("What is `<image>`?", "A"), 1, 0, ("<image>What is `<image >`?", "A")),
        (("Fix <video>x</video>", "A"), 0, 0, ("Fix <video >x</video>", "A")),
        (("<video>Fix <video></video>", "A"), 0, 1, ("<video>Fix <video ></video>", "A")),
        (
            ("Is the <VIDEO> tag old?", "<video> is not."),
            0,
            0,
            ("Is the <VIDEO> tag old?", "<video > is not."),
        ),
        (("Q", " \r\n  code\n"), 0, 0, ("Q", "  code\n")),
    ],
)
def test_each_item_gets_one_tag_and_text_stays_text(given, images, videos, expected):
    assert repaired(given, images, videos) == expected


@pytest.mark.parametrize(
    ("question", "images", "videos"), [("<image>", 0, 0), ("<image><image>", 0, 1), ("<video>", 1, 0)]
)
def test_a_tag_without_media_is_never_guessed_away(question, images, videos):
    with pytest.raises(BadRow, match="more_tags_than_media"):
        repaired((question, "A"), images, videos)
