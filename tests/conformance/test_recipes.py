"""What vlmprep knows of Bridge's recipes, and the launches that it prints, against the recipes themselves."""

import json
import re

import pytest

from tests.factories.images import jpeg
from tests.factories.sources import row
from tests.support import PROJECT
from vlmprep import api
from vlmprep.models.families import family_named_by
from vlmprep.models.recipes import all_recipes

BUDGET = {"seq_length": 640, "min_pixels": 4096, "max_pixels": 120_000}
COUNT_LIMITS = {"max_num_images": 4, "max_num_frames": 4, "max_visual_tokens": None}
MODELS = {
    "Qwen2.5-VL": "qwen2.5-vl",
    "Qwen3-VL": "qwen3-vl",
    "Qwen3.5": "qwen3.5",
    "Qwen3.8": "qwen3.8",
    "Gemma 3": "gemma3",
    "Gemma 4": "gemma4",
    "Ministral 3": "ministral3",
    "GLM-4.5V": "glm-4.5v",
    "Nemotron Omni": "nemotron-omni",
    "Nemotron Super VL": "nemotron-super",
    "Inkling 2": "inkling2",
    "Muse Glimmer": "muse-glimmer",
    "Muse Spark": "muse-spark",
}
CONFIGS = {
    "bridge-hf": "HFEnergonTaskEncoderConfig",
    "bridge-qwen": "QwenVLEnergonTaskEncoderConfig",
    "bridge-nemotron": "NemotronOmniEnergonTaskEncoderConfig",
    "bridge-inkling": "BridgeInklingEncoderConfig",
    "vlmprep": "QwenVLEncoderConfig",
}


def test_the_table_is_bridges_own(run_module_in, tmp_path):
    ours, theirs = run_module_in("bridge", "recipe_table", tmp_path / "recipes.csv").split()[-3::2]
    manual = " ".join((PROJECT / "docs/models.md").read_text().split())
    assert f"{ours} of the {theirs} recipes" in manual
    assert sum(map(int, re.findall(r"\| (\d+) \| `", manual))) == int(ours)
    assert (tmp_path / "recipes.csv").read_text() == (PROJECT / "src/vlmprep/models/recipes.csv").read_text()


@pytest.fixture
def launched(run_module_in, tmp_path):
    def run(launches):
        (tmp_path / "launches.json").write_text(json.dumps(launches))
        reached = json.loads(run_module_in("bridge", "launch", tmp_path / "launches.json").splitlines()[-1])
        errors = [each["error"] for each in reached if "error" in each]
        assert not errors, "\n".join(errors)
        return reached

    return run


def rows(count):
    image = jpeg()
    return (
        row(number, "<image>Q", images=[image] * (number % 10 == 0)) if number % 10 == 0 else row(number)
        for number in range(count)
    )


def test_bridge_accepts_the_launch_of_every_recipe(launched, prepare, published, tmp_path):
    for model in MODELS.values():
        processor = published(model, small_vocabulary=True)
        prepare(rows(3000), tmp_path / model, model=processor, validation_fraction=0.2, **BUDGET)
    launches = [
        api.train_command(
            tmp_path / MODELS[family_named_by(recipe.model).name],
            recipe=recipe.name,
            checkpoint=tmp_path,
            **options,
        )
        for recipe in all_recipes()
        for options in ({}, {"encoder": "recipe", "gpus": recipe.gpus + recipe.gpu_multiple, "nodes": 1})
    ]
    # One of each family also loads a batch, but for Nemotron, whose recipes need code from the Hub.
    for launch in {(each["target"]["family"], each["encoder"]): each for each in launches}.values():
        launch["load"] = "Nemotron" not in launch["target"]["family"]
    assert len({launch["run_dir"] for launch in launches[::2]}) == len(all_recipes())
    for launch, reached in zip(launches, launched(launches), strict=True):
        assert (launch["recipe_code"] is None) == (launch["encoder"] not in ("bridge-inkling", "vlmprep"))
        limits = BUDGET if "qwen" in launch["recipe"] else {"seq_length": 640}
        assert reached.items() >= (limits | {"train_iters": launch["train_iters"]}).items()
        assert reached.items() >= {"saves": True, "freezes": False, "caps_patches": False}.items()
        assert reached["evaluates"] != any("Validation is off" in note for note in launch["notes"])
        assert all(folder.startswith(launch["run_dir"]) for folder in reached["folders"])
        is_general = launch["encoder"] == "vlmprep" and "qwen" not in launch["recipe"]
        assert reached["encoder"] == ("VLMEncoderConfig" if is_general else CONFIGS[launch["encoder"]])
        assert not launch.get("load") or reached["supervised"] > 0


def test_a_launch_delivers_batches_with_every_setting(launched, prepare, published, tmp_path):
    out, limits = tmp_path / r"""it's (a), "${x}" \${y} dataset\\""", BUDGET | COUNT_LIMITS
    processor = published("qwen3-vl", small_vocabulary=True)
    for folder in (out, tmp_path / "other"):
        prepare(rows(600), folder, model=processor, validation_fraction=0.1, **limits)
    for encoder in ("bridge-qwen", "vlmprep"):
        api.blend([out, tmp_path / "other"], tmp_path / f"{encoder}.yaml", encoder=encoder)
    cases = [
        (out, {}),
        (out, {"packing_buffer_size": 8}),
        (out, {"encoder": "recipe"}),
        (out, {"encoder": "recipe", "packing_buffer_size": 8}),
        (out, {"encoder": "bridge-qwen", "recipe": "qwen3_vl_8b_sft_config"}),
        (tmp_path / "bridge-qwen.yaml", {}),
        (tmp_path / "vlmprep.yaml", {}),
        (tmp_path / "bridge-qwen.yaml", {"encoder": "vlmprep"}),
    ]
    launches = [
        api.train_command(path, checkpoint=tmp_path, **options) | {"load": True} for path, options in cases
    ]
    for (path, options), reached in zip(cases, launched(launches), strict=True):
        assert reached.items() >= (limits | {"path": str(path)}).items()
        assert reached["packing_buffer_size"] == options.get("packing_buffer_size")
        assert reached["supervised"] > 0
