import json
import os
import subprocess

import pytest

from tests.factories.sources import row, write_files, write_jsonl
from tests.factories.videos import clip
from tests.support import cli
from vlmprep import UsageError, VlmprepError, api


@pytest.fixture
def dataset(prepare, source, out):
    rows = [row(number) for number in range(200)] + [row("lost", "word " * 600)]
    prepare(write_jsonl(source / "train.jsonl", rows), seq_length=512)
    return out


def overrides(launch):
    return dict(word.split("=", 1) for word in launch["overrides"])


def test_iterations_come_from_the_samples_that_survive(dataset):
    launch = api.train_command(dataset, global_batch_size=8, epochs=2.5)
    assert (launch["recipe"], launch["encoder"]) == ("qwen3_vl_8b_peft_energon_config", "bridge-qwen")
    assert (launch["per_epoch"], launch["train_iters"]) == (200, 63)
    stated = {
        "train.train_iters": "63",
        "dataset.seq_length": "512",
        "dataset.task_encoder.max_num_images": "10",
    }
    assert overrides(launch).items() >= stated.items()


def test_with_packing_they_come_from_the_packs(dataset):
    length = api.stats(dataset)["counts"]["sequence_length"]["min"]
    launch = api.train_command(dataset, global_batch_size=1, packing_buffer_size=200)
    assert launch["train_iters"] == -(-200 // (512 // length))
    assert launch["step_function"] == "vlm_step"
    assert overrides(launch)["model.calculate_per_token_loss"] == "true"


def test_a_recipe_gives_the_encoder_and_the_dataset_keeps_its_budget(dataset):
    report = api.stats(dataset, recipe="qwen3_vl_8b_sft_config")
    assert (report["target"]["encoder"], report["budget"]["seq_length"]) == ("bridge-hf", 512)
    assert "qwen3_vl_8b_sft_config" in report["recipes"]
    assert (
        api.stats(dataset, recipe="qwen3_vl_8b_sft_config", encoder="vlmprep")["target"]["encoder"]
        == "vlmprep"
    )


def test_a_converter_remembers_its_recipe(prepare, source, out):
    summary = prepare(write_jsonl(source / "a.jsonl", map(row, range(99))), recipe="qwen3_vl_8b_sft_config")
    assert summary["target"]["encoder"] == "bridge-hf"
    assert api.train_command(out)["recipe"] == "qwen3_vl_8b_sft_config"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "qwen3-vl-8b-sft"}, "The nearest are: qwen3_vl_8b_sft_config"),
        ({"recipe": "qwen25_vl_7b_sft_config"}, "trains Qwen/Qwen2.5-VL-7B-Instruct"),
        ({"seq_length": None}, "needs a sequence length"),
        ({"epochs": 0}, "--epochs is 0"),
    ],
)
def test_what_cannot_train_is_refused(dataset, options, message):
    with pytest.raises(UsageError, match=message):
        api.train_command(dataset, **options)


def test_a_dataset_that_delivers_nothing_is_refused(dataset):
    with pytest.raises(VlmprepError, match="delivers 0 samples"):
        api.train_command(dataset, seq_length=4)


@pytest.mark.parametrize("encoder", ["bridge-qwen", "vlmprep"])
def test_a_shell_runs_what_is_printed(dataset, tmp_path, encoder):
    odd = dataset.rename(tmp_path / "it's $(odd)")
    launch = json.loads(cli("train-command", odd, "--encoder", encoder, "--json").stdout)
    script = (
        'torchrun() { printf "%s\\n" torchrun "$@"; }\n'
        + cli("train-command", odd, "--encoder", encoder).stdout
    )
    words = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, text=True, env=os.environ | {"PRETRAINED_CHECKPOINT": "/w"}
    )
    assert words.splitlines() == [*launch["command"], "checkpoint.pretrained_checkpoint=/w"]
    if encoder == "vlmprep":
        assert (tmp_path / launch["recipe_file"]).read_text() == launch["recipe_code"]


def test_the_launch_warns_of_what_is_delivered_otherwise_than_stored(prepare, source, out):
    write_files(source, {"a.mp4": clip(30)})
    prepare(write_jsonl(source / "train.jsonl", [row(n, "<video>What?", video="a.mp4") for n in range(8)]))
    said = cli("train-command", out).stdout
    assert "8 delivered, wrong_timestamps" in said and "# Validation is off: val has no sample" in said
    assert "wrong_timestamps" not in cli("train-command", out, "--encoder", "vlmprep").stdout
