"""The lowest and the newest transformers that pyproject.toml admits."""

import re

import pytest

from tests.factories.awkward import awkward_samples
from tests.factories.energon import chat, members, write_dataset
from tests.factories.images import jpeg
from tests.support import PROJECT
from vlmprep import api


@pytest.mark.parametrize("environment", ["automodel", "transformers-newest"])
def test_clips_are_counted_as_the_release_processes_them(env_python, published, tmp_path, environment):
    clips = {
        f"clip{frames}": members(chat("See:<video>", "A"), videos=[[jpeg(330, 250)] * frames])
        for frames in (1, 2, 3, 5, 8)
    }
    dataset = write_dataset(tmp_path / "clips", clips | awkward_samples(80))
    report = api.validate(
        dataset,
        model=published("qwen3-vl"),
        encoder="vlmprep",
        min_pixels=4096,
        real_samples="all",
        encoder_python=env_python(environment),
    )
    (run,) = report["checked"]["real_runs"]
    assert run["as_predicted"] == report["samples"]
    assert run["versions"]["transformers"].startswith(report["target"]["transformers"] + ".")
    lowest = re.search(r'"transformers>=([\d.]+),<6"', (PROJECT / "pyproject.toml").read_text())[1]
    assert (report["target"]["transformers"] == lowest) == (environment == "automodel")


@pytest.mark.parametrize("environment", ["automodel", "transformers-newest"])
@pytest.mark.parametrize("tests", ["models/test_geometry.py", "training/test_qwen_pixels.py"])
def test_the_geometry_and_the_pixels_are_the_releases(run_tests_in, environment, tests):
    done = run_tests_in(environment, f"tests/{tests}", "-p", "tests.conftest")
    assert done.returncode == 0, done.stdout + done.stderr
