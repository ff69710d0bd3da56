import functools
import json

import pytest
from transformers import AutoProcessor

from tests.factories.families import MODELS, family_processor
from tests.factories.processors import make_processor


@pytest.fixture(scope="session")
def processor_folder(tmp_path_factory):
    @functools.cache
    def make(family):
        if family in MODELS:
            return family_processor(tmp_path_factory.mktemp(family), family)
        if family != "qwen2-vl":
            return make_processor(tmp_path_factory.mktemp(family), family)
        folder = make_processor(tmp_path_factory.mktemp(family), "qwen2.5-vl")
        config = folder / "processor_config.json"
        config.write_text(
            json.dumps(json.loads(config.read_text()) | {"processor_class": "Qwen2VLProcessor"})
        )
        return folder

    return make


@pytest.fixture(scope="session")
def processor_of(processor_folder):
    return functools.cache(lambda family: AutoProcessor.from_pretrained(processor_folder(family)))


@pytest.fixture
def qwen(processor_of):
    return processor_of("qwen3-vl")


@pytest.fixture
def kimi(processor_of):
    return processor_of("kimi-k2.5")
