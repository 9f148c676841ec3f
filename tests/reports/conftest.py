import pytest

from tests.reports.mixed_index import build_mixed_index


@pytest.fixture(scope="session")
def mixed_index(tmp_path_factory):
    return build_mixed_index(tmp_path_factory.mktemp("mixed"))
