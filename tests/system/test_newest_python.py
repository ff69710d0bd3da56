"""Converting under the newest Python, which has another pathlib, and other releases of PyAV and NumPy."""

import os
import subprocess

import pytest

from tests.support import PROJECT

PYTHON = PROJECT / ".envs/python-newest/bin/python"


@pytest.mark.parametrize(
    "tests",
    [
        ["tests/media", "tests/convert/test_video.py", "tests/sources/test_files_as_saved.py"],
        ["tests/system/test_buckets.py", "-k", "options0 or options1 or (says_the_same and stats)"],
    ],
    ids=["on a disk", "in a bucket"],
)
def test_converting_works_as_it_does_here(tests, tmp_path):
    assert PYTHON.is_file(), "The environment 'python-newest' is not built. Run: make system-test"
    command = [PYTHON, "-m", "pytest", *tests, "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path]
    env = os.environ | {"PYTHONPATH": str(PROJECT / "src")}
    done = subprocess.run(command, cwd=PROJECT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
