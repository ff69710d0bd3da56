from hypothesis import given, settings
from hypothesis import strategies as st

from tests.factories.energon import chat, members, write_dataset
from tests.factories.images import jpeg
from vlmprep import api

WORDS = st.sampled_from(
    [
        "user",
        "assistant",
        "system",
        "tool",
        "text",
        "image",
        "video",
        "<image>",
        "<|im_end|>",
        "\n",
        "a b",
        "",
    ]
)
NAMES = st.sampled_from(
    ["type", "text", "image", "max_pixels", "resized_width", "resized_height", "function"]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**33) | st.floats() | WORDS | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
PART = st.builds(
    lambda kind, rest: rest | {"type": kind}, WORDS, st.dictionaries(NAMES, ANYTHING, max_size=3)
)
TURN = st.fixed_dictionaries(
    {"role": WORDS, "content": WORDS | st.lists(PART, max_size=3) | ANYTHING},
    optional={"tool_calls": ANYTHING},
)


@settings(max_examples=25)
@given(st.lists(st.lists(TURN, max_size=3) | ANYTHING, min_size=30, max_size=30))
def test_no_stored_conversation_ends_a_scan(tmp_path_factory, model, conversations):
    samples = {f"s{n}": members(turns, [jpeg()]) for n, turns in enumerate(conversations)}
    dataset = write_dataset(tmp_path_factory.mktemp("odd") / "data", samples)
    for encoder in ("bridge-qwen", "vlmprep"):
        options = {"model": model, "encoder": encoder, "num_workers": 1}
        assert api.validate(dataset, real_samples="none", **options)["samples"] == len(samples)
    assert api.stats(dataset, html=dataset / "report.html", **options)["samples"] == len(samples)


def test_a_spelled_placeholder_takes_the_image_of_an_answer(out, model):
    """The template prints no tag in an answer, so the counts agree and Bridge trains on the sample."""
    turns = chat("See <|image_pad|>", [{"type": "text", "text": "A."}, {"type": "image"}])
    write_dataset(out, {"k": members(turns, [jpeg()])})
    assert api.show(out, "k", model=model, encoder="bridge-hf")["verdict"] == "corrupted"
