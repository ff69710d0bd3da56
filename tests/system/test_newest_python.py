"""Converting under the newest Python, which has another pathlib, and other releases of PyAV and NumPy."""

import pytest


@pytest.mark.parametrize(
    "tests",
    [
        ["tests/media", "tests/steps/test_video.py", "tests/sources/test_files_as_saved.py"],
        ["tests/system/test_buckets.py", "-k", "options0 or options1 or (says_the_same and stats)"],
    ],
    ids=["on a disk", "in a bucket"],
)
def test_converting_works_as_it_does_here(run_tests_in, tests):
    done = run_tests_in("python-newest", *tests, "-p", "tests.conftest")
    assert done.returncode == 0, done.stdout + done.stderr
