import json
import pickle

import pytest
import yaml

from tests.factories.energon import chat, members
from tests.factories.images import jpeg
from tests.training.samples import dataset, mixed_samples
from vlmprep.core.errors import UsageError
from vlmprep.training import ShardDataset


def answers(shards):
    return [example["conversation"][-1]["content"][0]["text"] for example in shards]


def test_media_are_inline_where_their_tags_were(tmp_path):
    shards = pickle.loads(pickle.dumps(ShardDataset(dataset(tmp_path, mixed_samples()))))
    video, words, image = shards[3]["conversation"][0]["content"]
    assert len(shards) == 4
    assert (len(video["video"]), video["timestamps"]) == (5, [0, 1, 2, 3, 4])
    assert (words["text"], image["image"].size) == (" and ", (64, 128))


def test_splits_ranges_and_exclusions_follow_split_yaml(tmp_path):
    dataset(tmp_path, mixed_samples(), val={"other": members(chat("Hi", "Val."))})
    parts = {"train": ["{train,val}.tar"], "val": ["val.tar"], "test": []}
    split = tmp_path / ".nv-meta" / "split.yaml"
    split.write_text(yaml.safe_dump({"split_parts": parts, "exclude": ["train.tar/text"]}))
    assert answers(ShardDataset(tmp_path)) == ["Red.", "A street.", "Two.", "Val."]
    assert answers(ShardDataset(tmp_path, "test")) == []
    split.write_text(yaml.safe_dump({"split_parts": parts, "exclude": ["train.tar"]}))
    assert answers(ShardDataset(tmp_path)) == ["Val."]


def test_a_single_image_field_map_is_read(tmp_path):
    sample = {"jpg": jpeg(40, 30), "json": json.dumps(chat("<image>", "Red.")).encode()}
    (example,) = ShardDataset(
        dataset(tmp_path, {"a": sample}, field_map={"imgs": "jpg", "conversation": "json"})
    )
    assert example["conversation"][0]["content"][0]["image"].size == (40, 30)


def test_errors_say_what_is_wrong_and_where(tmp_path):
    with pytest.raises(UsageError, match="not an Energon dataset"):
        ShardDataset(tmp_path)
    dataset(tmp_path, {"broken": members(chat("<image>", "Red."), [b"junk"])})
    with pytest.raises(UsageError, match="no split 'dev'"):
        ShardDataset(tmp_path, "dev")
    with pytest.raises(ValueError, match=r"train\.tar/broken: An image does not decode"):
        ShardDataset(tmp_path)[0]
