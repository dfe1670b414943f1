"""Installs into new environments, away from the checkout. Run by `make test-install`."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.audio import SENTENCE, speak, upload, words
from tests.support.processes import Gateway, Process, isolated_environment

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]

ROOT = Path(__file__).parents[1]
TINY = "openai/whisper-tiny"
PINNED = ("--constraint", ROOT / "constraints.txt")


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture
def programs(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    yield tmp_path / "venv" / "bin"
    shutil.rmtree(tmp_path / "venv")


def install(programs, requirement):
    """As `make` does. What the requirement does not name stays absent."""
    run(programs / "python", ROOT / "scripts" / "install.py", *PINNED, requirement)


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    [built] = folder.glob("*.whl")
    return built


def repository(folder):
    """The working tree as a commit, so that uncommitted work is tested too."""
    git = ("git", f"--git-dir={folder / 'repository'}")
    run(*git, "init", "--quiet", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    run(*git, f"--work-tree={ROOT}", *author, "commit", "--quiet", "--message=test", cwd=ROOT)
    return f"git+file://localhost{folder / 'repository'}"


def test_an_installed_copy_speaks_and_transcribes_with_no_other_program(tmp_path, programs):
    environment = isolated_environment(
        tmp_path,
        PATH=str(programs),
        VOXFLEET_CACHE_DIR=str(tmp_path / "cache"),
        PYTHONDONTWRITEBYTECODE="",
    )
    (tmp_path / "speech.wav").write_bytes(upload(speak())[1])

    def voxfleet(*arguments):
        return run(programs / "voxfleet", *arguments, cwd=tmp_path, env=environment)

    requirements = f"{wheel(tmp_path)}[cpu]", f"voxfleet[cpu] @ {repository(tmp_path)}"
    run(programs / "pip", "install", "--no-compile", "--no-deps", *PINNED, "torch==2.13.0")
    install(programs, requirements[0])  # pip is slow to unpack what the package depends on.
    for requirement in requirements:
        run(programs / "pip", "uninstall", "--yes", "voxfleet")
        run(programs / "pip", "install", "--no-compile", *PINNED, requirement)
        assert words(voxfleet("transcribe", "speech.wav", "-m", TINY)) == words(SENTENCE)
    assert "s of audio" in voxfleet("check", "piper")


def test_the_gateway_runs_as_its_image_installs_it(tmp_path, programs, redis_server):
    install(programs, ROOT)
    run(programs / "pip", "install", *PINNED, "--no-deps", "silero-vad")
    assert "torch" not in run(programs / "pip", "freeze")
    config = {"models": {"asr": {"source": TINY}}, "redis_url": redis_server.url}
    (tmp_path / "fleet.yaml").write_text(json.dumps(config))
    environment = isolated_environment(tmp_path, VOXFLEET_CONFIG="fleet.yaml")
    commands = {
        "gateway": [programs / "voxfleet", "gateway"],
        "encoder": [sys.executable, "-m", "voxfleet", "worker", "encoder"],
        "decoder": [sys.executable, "-m", "voxfleet", "worker", "decoder"],
    }
    with contextlib.ExitStack() as stack:
        gateway, *workers = (
            stack.enter_context(contextlib.closing(Process(command, tmp_path / name, environment)))
            for name, command in commands.items()
        )
        for worker in workers:
            worker.wait_for_output("serving")
        client = Gateway(gateway.wait_for_output(r"listening at (\S+)")[1])
        assert words(client.transcribe(upload(speak())).text) == words(SENTENCE)
