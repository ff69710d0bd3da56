import itertools

import pytest

from tests.environments import env_python, run_tests_in  # noqa: F401
from tests.system.store import Store

_prefixes = itertools.count()


@pytest.fixture(scope="session")
def running_store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("minio"))
    yield store
    store.close()


@pytest.fixture
def store(running_store, monkeypatch, tmp_path):
    """With `prefix`, a part of the bucket that is this test's own."""
    (scratch := tmp_path / "scratch").mkdir()
    for name, value in (running_store.env | {"TMPDIR": str(scratch)}).items():
        monkeypatch.setenv(name, value)
    running_store.relay.reset()
    running_store.prefix = f"test {next(_prefixes)}"
    return running_store
