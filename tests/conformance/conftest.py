import functools
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import PROJECT
from tests.training.conftest import processor_folder, processor_of  # noqa: F401


@pytest.fixture(scope="session")
def env_python():
    """The interpreter of an environment that build-envs.sh has built."""

    def find(name):
        folder = PROJECT / ".envs" / name
        if not (folder / "recipe").is_file():
            pytest.fail(f"The environment '{name}' is not built. Run: make conformance")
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


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    # Not at the top: Bridge's environment loads this file too, and lacks vlmprep's dependencies.
    from tests.factories.published import published_processor

    return functools.cache(lambda model: published_processor(tmp_path_factory.mktemp(model), model))


@pytest.fixture(scope="session")
def run_module_in(env_python):
    """Run a module of `inside` in another environment, and return what it printed."""

    def run(name, module, *arguments):
        command = [env_python(name), "-m", f"tests.conformance.inside.{module}", *arguments]
        env = os.environ | {"PYTHONPATH": str(PROJECT / "src")}
        done = subprocess.run(command, cwd=PROJECT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
