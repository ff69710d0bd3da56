"""Printed launches, through Automodel's own recipe on a CPU; and its packer, on our lengths."""

import json
import re

import pytest
import torch
from nemo_automodel.components.config.loader import load_yaml_config
from nemo_automodel.recipes._typed_config import RecipeConfig
from nemo_automodel.recipes.vlm.finetune import FinetuneRecipeForVLM
from transformers import AutoProcessor

from tests.factories.energon import chat, members
from tests.factories.images import jpeg
from tests.factories.tiny_models import tiny_model
from tests.training.samples import dataset, mixed_samples
from vlmprep import UsageError, api
from vlmprep.training import ShardDataset, vlm_collate


class TorchOnCpu:
    def __getattr__(self, name):
        return (lambda *_: torch.device("cpu")) if name == "device" else getattr(torch, name)


def use_cpu_as_gpu(monkeypatch):
    for name in ("reset_peak_memory_stats", "max_memory_allocated", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: 0)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: "cpu")
    monkeypatch.setattr("nemo_automodel._transformers.auto_model.torch", TorchOnCpu())


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen2.5-vl", "gemma3", "gemma4", "ministral3", "glm-4.5v"])
def test_the_printed_yaml_trains_and_saves(family, processor_folder, tmp_path, monkeypatch):
    processor = AutoProcessor.from_pretrained(processor_folder(family))
    (model := tiny_model(family, processor)).save_pretrained(weights := tmp_path / "weights: it's")
    data = dataset(tmp_path / "data", mixed_samples(), {"held": mixed_samples()["images"]})
    options = {"model": processor_folder(family), "trainer": "automodel", "gpus": 1, "global_batch_size": 4}
    options |= {"checkpoint": weights, "run_dir": tmp_path / "run", "epochs": 2, "seq_length": 4096}
    launch = api.train_command(data, **options)
    (file := tmp_path / launch["recipe_file"]).write_text(launch["recipe_code"])

    use_cpu_as_gpu(monkeypatch)
    config = load_yaml_config(file)
    config.set_by_dotted("dataloader.num_workers", 1)
    # Automodel keeps a frozen tower in bfloat16, which Gemma 3's projector can't mix with other floats.
    if is_exact := family != "gemma3":
        config.set_by_dotted("model.torch_dtype", "float32")
    (recipe := FinetuneRecipeForVLM(config)).setup()
    recipe.run_train_validation_loop()

    saved = tmp_path / "run/checkpoints"
    steps = list(map(json.loads, (saved / "training.jsonl").read_text().splitlines()))
    batch = vlm_collate(list(ShardDataset(data)), processor, seq_length=4096)
    logits = model(**{k: v for k, v in batch.items() if k != "labels" and not k.startswith("n_")}).logits
    expected = torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch["labels"])
    assert len(steps) == launch["train_iters"] == 2
    assert (
        steps[0]["loss"] == pytest.approx(expected.item(), rel=1e-3 if is_exact else 2e-2)
        and steps[1]["loss"] < steps[0]["loss"]
    )
    assert "val_loss" in (saved / "validation.jsonl").read_text()
    assert api.train_command(data, **options)["run_dir"] == launch["run_dir"]
    with pytest.raises(UsageError, match="would be resumed"):
        api.train_command(dataset(tmp_path / "other", mixed_samples()), **options)


def test_automodels_packer_delivers_every_row_once(processor_folder, tmp_path):
    samples = {
        f"k{n}": members(
            chat("<image>" * (1 + n % 3) + "Which?", f"Row {n}."),
            [jpeg(256 + 64 * (n % 9), 512)] * (1 + n % 3),
        )
        for n in range(40)
    }
    (recipe := tmp_path / "recipe.yaml").write_text(
        json.dumps(
            {
                "dataset": {
                    "_target_": "vlmprep.training.ShardDataset",
                    "path_or_dataset": str(dataset(tmp_path / "data", samples)),
                    "processor": str(processor_folder("qwen3-vl")),
                },
                "dataloader": {"num_workers": 0},
                "packed_sequence": {"pack_size": 2048},
            }
        )
    )
    built = RecipeConfig(load_yaml_config(recipe)).vlm_dataloader.build(
        pretrained_model_name_or_path=str(processor_folder("qwen3-vl")),
        dp_rank=0,
        dp_world_size=1,
        batch_size=1,
    )
    packs = built.dataloader.dataset
    rows = ShardDataset(tmp_path / "data", processor=str(processor_folder("qwen3-vl")))
    assert [row["_text_tokens"] for row in rows] == [len(packs.inner[n]["input_ids"]) for n in range(40)]
    text = "".join(built.processor.tokenizer.decode(batch["input_ids"][0]) for batch in built.dataloader)
    assert sorted(map(int, re.findall(r"Row (\d+)", text))) == list(range(40))
