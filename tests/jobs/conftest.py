import pytest
from starlette.testclient import TestClient

from tests.support.web_server import web_server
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


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def configure(backend):
    def change(**settings):
        backend.settings = backend.settings.model_copy(update=settings)

    return change
