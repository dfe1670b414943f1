import pytest
from starlette.testclient import TestClient

from tests.support.web_server import web_server
from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend, make_job_id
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


@pytest.fixture
def stored(tmp_path):
    def store(files, job_id=None):
        job_id = job_id or make_job_id(None)
        for name, content in files.items():
            path = tmp_path / "jobs" / job_id / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return job_id

    return store
