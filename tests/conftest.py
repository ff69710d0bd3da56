import functools

import pytest
from hypothesis import settings

from tests.factories.families import MODELS, family_processor
from tests.factories.processors import make_processor

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    def make(family):
        return (family_processor if family in MODELS else make_processor)(
            tmp_path_factory.mktemp(family), family
        )

    return functools.cache(make)


@pytest.fixture(scope="session")
def model(model_of):
    return model_of("qwen3-vl")


@pytest.fixture(autouse=True)
def outside_slurm(monkeypatch):
    monkeypatch.delenv("SLURM_ARRAY_TASK_ID", raising=False)
    monkeypatch.delenv("JOB_COMPLETION_INDEX", raising=False)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def prepare(source, out, model):
    """Convert in this process, with no val split and no limit on rejects unless a test says so."""
    from vlmprep import api

    def run(what=source, to=out, **options):
        defaults = {"model": model, "num_workers": 1, "validation_fraction": 0, "max_reject_fraction": 1}
        return api.prepare(what, to, **defaults | options)

    return run
