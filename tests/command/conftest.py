import subprocess

import pytest

from tests.support.audio import speak, upload
from tests.support.processes import VOXFLEET, isolated_environment


@pytest.fixture
def voxfleet(tmp_path):
    """Runs the command in a folder that holds `speech.wav`."""
    (tmp_path / "speech.wav").write_bytes(upload(speak())[1])

    def run(*arguments, **variables):
        return subprocess.run(
            [*VOXFLEET, *map(str, arguments)],
            env=isolated_environment(tmp_path, **variables),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=500,
        )

    return run
