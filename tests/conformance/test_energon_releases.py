import subprocess

import pytest

VERSION = "from importlib.metadata import version; print(version('megatron-energon'))"


@pytest.mark.parametrize("release", ["6.0.1", "7.3.2"])
def test_the_environment_has_the_release_it_is_named_for(env_python, release):
    assert (
        subprocess.check_output([env_python(f"energon-{release}"), "-c", VERSION], text=True).strip()
        == release
    )


@pytest.mark.parametrize("release", ["6.0.1", "7.3.2", "newest"])
def test_encoders_and_trial_under_each_release(run_tests_in, release):
    files = ("tests/training/test_energon.py", "tests/training/test_trial.py")
    done = run_tests_in(
        f"energon-{release}", *files, "-k", "test_energon or every_requested_key or counts_are"
    )
    assert done.returncode == 0, done.stdout + done.stderr
