"""A fleet runs from a moved, read-only bundle, in a network namespace that has only loopback."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.audio import SENTENCE, words
from tests.support.needs import missing
from tests.support.processes import VOXFLEET, Process
from tests.support.voices import SOURCE

pytestmark = pytest.mark.commands

UNSHARE = ("unshare", "--map-root-user", "--net", "--mount")
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
GET = "import httpx2, sys; print(httpx2.get(sys.argv[1]).text)"


def without_network(bundle, *command):
    script = 'ip link set lo up && mount --bind -o ro "$0" "$0" && ! test -w "$0" && exec "$@"'
    return [*UNSHARE, "sh", "-c", script, str(bundle), *command]


def outbound_attempts(pid):
    """Connections that found no route, and datagrams, such as those that look up a name."""
    rows = [line.split() for line in Path(f"/proc/{pid}/net/snmp").read_text().splitlines()]
    counts = {
        names[0] + name: count
        for names, values in zip(rows[::2], rows[1::2], strict=True)
        for name, count in zip(names, values, strict=True)
    }
    return int(counts["Ip:OutNoRoutes"]) + int(counts["Udp:OutDatagrams"])


@pytest.fixture
def environment(tmp_path):
    """An empty home, and so no hub cache."""
    (tmp_path / "home").mkdir()
    variables = {"PATH": PATH, "HOME": str(tmp_path / "home"), "PYTHONPATH": ":".join(sys.path)}
    try:
        subprocess.run(without_network(tmp_path / "home", "true"), env=variables, check=True)
    except (OSError, subprocess.CalledProcessError):
        missing("this needs unshare, ip and the right to make namespaces")
    return variables


def test_a_fleet_transcribes_and_speaks_from_a_bundle(environment, voxfleet, tmp_path):
    sources = {"asr": "openai/whisper-tiny", "voice": SOURCE}
    models = {name: {"source": source, "threads": 1} for name, source in sources.items()}
    config = {"models": models, "voices": {"narrator": "en_US-john-medium"}}
    (tmp_path / "fleet.yaml").write_text(json.dumps(config))
    pulled = voxfleet("pull", "--config", "fleet.yaml", "--to", "first")
    assert pulled.returncode == 0, pulled.stderr
    bundle = (tmp_path / "first").rename(tmp_path / "moved here")
    assert not any(path.is_symlink() for path in bundle.rglob("*"))

    serve = without_network(
        bundle, *VOXFLEET, "serve", "--config", bundle / "voxfleet.yaml", "--port", "0"
    )
    with contextlib.closing(Process(serve, tmp_path / "serve.log", environment)) as fleet:
        url = fleet.wait_for_output(r"ready at (\S+)/v1")[1]

        def beside(*command):
            enter = ["nsenter", f"--target={fleet.popen.pid}", "--user", "--net"]
            return subprocess.run(
                [*enter, "--preserve-credentials", *command],
                env=environment | {"VOXFLEET_URL": url},
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=200,
            )

        assert words(beside(*VOXFLEET, "transcribe", "speech.wav").stdout) == words(SENTENCE)

        beside(*VOXFLEET, "speak", SENTENCE, "--voice", "narrator", "-o", "said.wav")
        assert "children" in words(beside(*VOXFLEET, "transcribe", "said.wav").stdout)

        refused = beside(*VOXFLEET, "speak", "Hallo.", "--voice", "de_DE-mls-medium", "-o", "x.wav")
        assert "unknown voice 'de_DE-mls-medium'" in refused.stderr

        listed = json.loads(beside(sys.executable, "-c", GET, f"{url}/v1/models").stdout)["data"]
        assert {each["id"]: each["source"] for each in listed[:2]} == sources
        assert outbound_attempts(fleet.popen.pid) == 0

    cache = tmp_path / "home" / ".cache"
    assert [str(path.relative_to(cache)) for path in cache.glob("*/*")] == ["voxfleet/digests"]
