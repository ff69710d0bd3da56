import re

from tests.factories.energon import chat, members, write_dataset
from tests.factories.images import jpeg
from tests.support import cli
from vlmprep.commands.validate.encoder_cost import encoder_cost
from vlmprep.commands.validate.real_run import RealRun
from vlmprep.options.commands import LaunchOptions


def test_the_cold_first_sample_and_the_extremes_are_not_typical():
    seconds = {7: 9.0, 1: 0.1, 2: 5.0, 3: 0.3}
    costs = {
        row: {"cpu_seconds": each, "batch_bytes": 10 * row, "peak_bytes": row}
        for row, each in seconds.items()
    }
    run = RealRun(ran=[{"encoder": "it"}], costs=costs, drawn={7, 1, 3})
    assert encoder_cost(run, LaunchOptions(world_size=4, loader_workers=2)) == {
        "encoder": "it",
        "is_target": True,
        "samples": 2,
        "cpu_seconds": 0.2,
        "batch_bytes": 20,
        "peak_bytes": 7,
        "workers": 8,
        "samples_per_second": 40,
    }
    assert encoder_cost(RealRun(), LaunchOptions()) is None


def test_validate_tells_what_the_launch_can_deliver(tmp_path, model):
    samples = {f"s{n}": members(chat("<image>Q", f"A{n}"), [jpeg(640, 640, seed=n)]) for n in range(6)}
    flags = ["--model", model, "--encoder", "vlmprep", "--world-size", 2, "--loader-workers", 3]
    said = cli("validate", write_dataset(tmp_path / "set", samples), *flags).stdout
    # A byte for each of 640 x 640 x 3, and the tokens.
    assert re.search(r"ms of CPU and 1\.2\d MB for a sample, as the mean of 5\.", said)
    assert "6 loader workers can deliver about" in said
    assert "was not timed" not in said


def test_our_encoders_speed_does_not_pass_for_that_of_an_absent_bridge(tmp_path, model):
    dataset = write_dataset(tmp_path / "set", {"a": members(chat("<image>Q", "A"), [jpeg(64, 64)])})
    assert (
        "bridge-qwen was not timed"
        in cli("validate", dataset, "--model", model, "--encoder", "recipe").stdout
    )
