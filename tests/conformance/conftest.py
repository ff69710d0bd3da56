import functools
import os
import subprocess

import pytest

from tests.conformance.oracle import held_against_the_trainer  # noqa: F401
from tests.environments import env_python, run_tests_in  # noqa: F401
from tests.support import PROJECT
from tests.training.conftest import processor_folder, processor_of  # noqa: F401


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    # Not at the top: Bridge's environment loads this file too, and lacks vlmprep's dependencies.
    from tests.factories.published import published_processor

    @functools.cache
    def make(model, **options):
        return published_processor(tmp_path_factory.mktemp(model), model, **options)

    return make


@pytest.fixture(scope="session")
def run_module_in(env_python):  # noqa: F811
    """Run a module of `inside` in another environment, and return what it printed."""

    def run(name, module, *arguments):
        command = [env_python(name), "-m", f"tests.conformance.inside.{module}", *arguments]
        env = os.environ | {"PYTHONPATH": str(PROJECT / "src")}
        done = subprocess.run(command, cwd=PROJECT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
