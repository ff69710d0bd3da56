from collections import Counter
from itertools import islice

import pytest
import yaml
from megatron.energon import WorkerConfig, get_loader, get_train_dataset
from transformers import AutoProcessor

from tests.factories.sources import row, write_jsonl
from tests.support import cli
from vlmprep import Budget, UsageError, api
from vlmprep.training import QwenVLTaskEncoder


@pytest.fixture
def parts(source, prepare, tmp_path):
    def make(**long_options):
        prepare(write_jsonl(source / "short.jsonl", [row(n, f"Q{n}") for n in range(30)]), tmp_path / "short")
        rows = [row(n, f"Q{n}", "the " * 200) for n in range(10)]
        prepare(write_jsonl(source / "long.jsonl", rows), tmp_path / "long", **long_options)
        return [tmp_path / "short", tmp_path / "long"]

    return make


def weights(path):
    return [entry["weight"] for entry in yaml.safe_load(path.read_text())["splits"]["train"]["blend"]]


def test_weights_by_samples_tokens_or_hand(parts, tmp_path):
    datasets = parts()
    cli("blend", *datasets, "--output", tmp_path / "samples.yaml")
    api.blend(datasets, tmp_path / "tokens.yaml", by="tokens")
    api.blend(datasets, tmp_path / "hand.yaml", weight=[1, 4])
    tokens = [api.stats(dataset)["counts"]["sequence_length"]["total"] for dataset in datasets]
    assert [weights(tmp_path / f"{name}.yaml") for name in ("samples", "tokens", "hand")] == [
        [30, 10],
        tokens,
        [1, 4],
    ]
    with pytest.raises(UsageError, match="--overwrite"):
        api.blend(datasets, tmp_path / "hand.yaml")


def test_energon_draws_by_those_weights(parts, tmp_path, model):
    path = api.blend(parts(), tmp_path / "mix", weight=[1, 4], encoder="vlmprep")["dataset"]
    dataset = get_train_dataset(
        path,
        batch_size=1,
        shuffle_buffer_size=None,
        max_samples_per_sequence=None,
        task_encoder=QwenVLTaskEncoder(AutoProcessor.from_pretrained(model), Budget()),
        worker_config=WorkerConfig(rank=0, world_size=1, num_workers=0),
    )
    drawn = Counter(int(batch["loss_mask"].sum()) > 100 for batch in islice(get_loader(dataset), 200))
    assert drawn[True] / 200 == pytest.approx(0.8, abs=0.1)


def test_skipped_samples_do_not_shift_the_shares(prepare, tmp_path, model):
    prepare(
        [row(n, "Q" + " the" * 99 * (n % 2), "the " * 20) for n in range(40)],
        tmp_path / "lossy",
        seq_length=64,
    )
    prepare(map(row, range(40)), tmp_path / "sound", seq_length=64)
    blend = api.blend(
        [tmp_path / "lossy", tmp_path / "sound"], tmp_path / "mix", weight=[1, 1], encoder="vlmprep"
    )
    dataset = get_train_dataset(
        blend["dataset"],
        batch_size=1,
        shuffle_buffer_size=None,
        max_samples_per_sequence=None,
        task_encoder=QwenVLTaskEncoder(AutoProcessor.from_pretrained(model), Budget(seq_length=64)),
        worker_config=WorkerConfig(rank=0, world_size=1, num_workers=0),
    )
    drawn = Counter(int(batch["loss_mask"].sum()) > 15 for batch in islice(get_loader(dataset), 600))
    assert [part["sample_share"] for part in blend["parts"]] == [0.5, 0.5]
    assert drawn[True] / 600 == pytest.approx(0.5, abs=0.06)


def test_differing_budgets_are_refused_until_a_flag_settles_them_for_good(parts, tmp_path):
    datasets = parts(seq_length=8192)
    with pytest.raises(UsageError, match="differ in --seq-length"):
        api.blend(datasets, tmp_path / "mix.yaml")
    api.blend(datasets, tmp_path / "mix.yaml", seq_length=2048)
    report = api.stats(tmp_path / "mix.yaml")
    assert (report["budget"]["seq_length"], list(report["subsets"])) == (
        2048,
        ["long/default", "short/default"],
    )
    checked = api.validate(tmp_path / "mix.yaml", real_samples="none")
    assert (checked["ok"], checked["samples"]) == (True, 40)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mixture_that_an_editor_saved_again_keeps_its_flags(parts, tmp_path, encoding):
    path = tmp_path / "mix.yaml"
    api.blend(parts(), path, seq_length=2048)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert api.stats(path)["budget"]["seq_length"] == 2048


def test_token_shares_are_what_energon_draws(parts, tmp_path, model):
    path = tmp_path / "mix.yaml"
    cli("blend", *parts(), "--output", path, "--token-share", 3, "--token-share", 1, "--encoder", "vlmprep")
    dataset = get_train_dataset(
        path,
        batch_size=1,
        shuffle_buffer_size=None,
        max_samples_per_sequence=None,
        task_encoder=QwenVLTaskEncoder(AutoProcessor.from_pretrained(model), Budget()),
        worker_config=WorkerConfig(rank=0, world_size=1, num_workers=0),
    )
    tokens = Counter()
    for batch in islice(get_loader(dataset), 1500):
        tokens[int(batch["loss_mask"].sum()) > 100] += int(batch["attention_mask"].sum())
    assert tokens[True] / tokens.total() == pytest.approx(0.25, abs=0.05)


def test_one_path_is_one_dataset(parts, tmp_path):
    assert [part["samples"] for part in api.blend(str(parts()[0]), tmp_path / "mix.yaml")["parts"]] == [30]


def test_a_blend_may_be_blended(parts, prepare, tmp_path):
    api.blend(parts(), tmp_path / "inner.yaml", weight=[1, 4])
    prepare([row("third")], tmp_path / "third")
    result = api.blend([tmp_path / "inner.yaml", tmp_path / "third"], tmp_path / "outer.yaml")
    assert [part["samples"] for part in result["parts"]] == [40, 1]
    assert api.validate(tmp_path / "outer.yaml", real_samples="none")["samples"] == 41
