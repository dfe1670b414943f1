import pytest
from starlette.testclient import TestClient

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.process import create_app
from voxfleet_shared.config import Settings


@pytest.fixture
def backend(tmp_path):
    """Stored jobs need neither Redis nor workers."""
    return Backend(Settings(redis_url=f"unix://{tmp_path}/absent", data_dir=tmp_path))


@pytest.fixture
def http(backend):
    return TestClient(create_app(backend))
