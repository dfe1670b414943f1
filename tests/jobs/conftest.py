import pytest
from starlette.testclient import TestClient

from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_shared.config import Settings


@pytest.fixture
def backend(tmp_path):
    """Stored jobs need neither Redis nor workers."""
    return JobBackend(Settings(redis_url=f"unix://{tmp_path}/absent", data_dir=tmp_path))


@pytest.fixture
def http(backend):
    return TestClient(create_app(backend))
