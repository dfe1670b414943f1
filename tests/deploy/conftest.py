import pytest

from tests.support.fleets import compact_fleet


@pytest.fixture(scope="session")
def small_fleet(tmp_path_factory):
    config = {"models": {"asr": {"source": "openai/whisper-tiny"}}, "wyoming_port": 0}
    with compact_fleet(tmp_path_factory.mktemp("fleet"), config) as running:
        yield running
