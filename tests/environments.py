"""Fixtures for the other environments, which the conformance and the system tests share."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import PROJECT


@pytest.fixture(scope="session")
def env_python():
    """The interpreter of an environment that build-envs.sh has built."""

    def find(name):
        folder = PROJECT / ".envs" / name
        if not (folder / "recipe").is_file():
            pytest.fail(
                f"The environment '{name}' is not built. Run: tests/conformance/build-envs.sh .envs {name}"
            )
        return folder / "bin" / "python"

    return find


@pytest.fixture(scope="session")
def run_tests_in(env_python, tmp_path_factory):
    """Run a test file in another environment, and return the finished process."""

    def run(name, path, *options):
        command = [env_python(name), "-m", "pytest", path, *options, "-q", "-p", "no:cacheprovider"]
        command += ["--basetemp", tmp_path_factory.mktemp(name)]
        # Higher conftest files may import packages that the environment lacks.
        command += ["--confcutdir", PROJECT.joinpath(*Path(path).parts[:2])]
        env = os.environ | {"PYTHONPATH": str(PROJECT / "src")}
        return subprocess.run(command, cwd=PROJECT, env=env, capture_output=True, text=True)

    return run
