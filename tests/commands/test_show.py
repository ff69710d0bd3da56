import json

import pytest

from tests.factories.energon import chat, members, write_dataset
from tests.factories.sources import row, write_jsonl
from tests.support import cli
from vlmprep import UsageError, api


@pytest.fixture
def dataset(source, prepare, out):
    prepare(
        write_jsonl(source / "train.jsonl", [row(f"id{n}", f"Q{n}", "the " * (n + 1)) for n in range(30)])
    )
    return out


def ids(result):
    return [sample["id"] for sample in result["samples"]]


def test_samples_are_found_by_id_by_condition_and_at_random(dataset):
    assert ids(json.loads(cli("show", dataset, "--id", "id7", "--json").stdout)) == ["id7"]
    assert "Q7" in cli("show", dataset, "--id", "id7").stdout
    longest = api.stats(dataset)["counts"]["supervised_tokens"]["max"]
    assert ids(api.show(dataset, where=f"supervised_tokens >= {longest - 1}")) == ["id28", "id29"]
    first, again, other = (ids(api.show(dataset, random=5, seed=seed)) for seed in (0, 0, 1))
    assert len(set(first)) == 5 and first == again != other


@pytest.mark.parametrize(
    ("options", "message"), [({}, "Give either"), ({"id": "id99"}, "No sample"), ({"key": "id7"}, "use --id")]
)
def test_what_finds_nothing_says_what_would(dataset, options, message):
    with pytest.raises(UsageError, match=message):
        api.show(dataset, **options)


def test_an_ambiguous_key_is_said_to_be_so(out, model):
    write_dataset(out, {"k": members(chat("Train?", "A."))}, {"k": members(chat("Val?", "A."))})
    with pytest.raises(UsageError, match="ambiguous: 2 samples"):
        api.show(out, "k", model=model)
    assert api.show(out, "val.tar/k", model=model)["split"] == "val"
