import pytest

from tests.factories.edge_cases import edge_cases
from tests.factories.energon import write_dataset


@pytest.fixture(scope="session")
def edges(tmp_path_factory):
    return write_dataset(
        tmp_path_factory.mktemp("edges") / "data", {key: case[0] for key, case in edge_cases().items()}
    )
