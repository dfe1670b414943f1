"""One fleet with several keys and no hub: whose prompts it reuses, and what it says of voices."""

import json
import re
import subprocess

import pytest

from tests.support import jobs
from tests.support.audio import speak, upload
from tests.support.chats import SMOL
from tests.support.fleets import compact_fleet
from tests.support.needs import references
from tests.support.processes import VOXFLEET, Gateway, isolated_environment
from tests.support.realtime import call
from tests.support.voices import SOURCE, steady_hub_cache
from voxfleet_shared.config import ModelConfig

KEYS = {"default": "unused", "ada": "ada's-key", "ben": "ben's-key"}
SUBSTITUTED = "voice_substituted"
HEADER = "x-voxfleet-warnings"


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    cache = steady_hub_cache(tmp_path_factory.mktemp("hub"), [ModelConfig(source=[SMOL])])
    for path in cache.glob("models--rhasspy--*/snapshots/**/*john*.onnx"):
        path.unlink()
    models = {"smol": SMOL, "piper": SOURCE, "moss": str(references("moss") / "checkpoint")}
    config = {
        "models": {name: {"source": source} for name, source in models.items()},
        "keys": {name: {"key": key} for name, key in KEYS.items()},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", str(cache))
        patch.setenv("HF_HUB_OFFLINE", "1")
        folder = tmp_path_factory.mktemp("offline")
        with compact_fleet(folder, config, ("encoder", "decoder", "vocoder")) as fleet:
            yield fleet


def codes(reply):
    return [warning["code"] for warning in reply["warnings"]]


def events(response):
    return [json.loads(data) for data in re.findall("data: ({.*)", response.text)]


async def chat(client, key):
    client.chat("smol", "Say hello.", max_tokens=1)


async def typed_call(client, key):
    async with call(client.url, key, model="smol") as caller:
        await caller.type_in("Say hello.")
        await caller.respond(output_modalities=["text"], max_output_tokens=1)


async def transcription_job(client, key):
    job = jobs.accepted(jobs.submit(client, upload(speak("Hello.")), model="moss"))
    assert jobs.result(client, job).is_success


@pytest.mark.parametrize("ask", [chat, typed_call, transcription_job])
async def test_a_key_reuses_only_its_own_prompts(offline, ask):
    decoder = Gateway(offline.processes["decoder-1"].wait_for_output(r"probes at (http\S+)")[1])

    async def reused(name):
        before = decoder.metric("voxfleet_prompt_tokens_total", result="reused")
        client = Gateway(offline.url, KEYS[name])
        with client.http:
            await ask(client, KEYS[name])
        return decoder.metric("voxfleet_prompt_tokens_total", result="reused") - before

    with decoder.http:
        first, other, again = [await reused(name) for name in ("ada", "ben", "ada")]
    assert first == other < again


@pytest.mark.parametrize("options", [{}, {"stream": False}, {"stream_format": "sse"}])
def test_speech_warns_of_a_substitute(offline, options):
    assert HEADER not in offline.speak("Hi.", "alloy", **options).headers
    response = offline.speak("Hi.", "onyx", **options)
    assert response.headers[HEADER] == SUBSTITUTED
    if "stream_format" in options:
        assert codes(events(response)[-1]) == [SUBSTITUTED]


def test_a_job_warns_of_a_substitute(offline):
    job = jobs.accepted(jobs.submit_speech(offline, "Hi.", voice="onyx"))
    assert jobs.result(offline, job).headers[HEADER] == SUBSTITUTED
    assert codes(jobs.state(offline, job)) == [SUBSTITUTED]


def test_a_spoken_chat_warns_of_a_substitute(offline):
    body = {
        "model": "smol",
        "messages": [{"role": "user", "content": "Hi"}],
        "modalities": ["text", "audio"],
        "audio": {"voice": "onyx", "format": "pcm16"},
        "max_tokens": 3,
        "temperature": 0,
    }
    whole = offline.http.post("/v1/chat/completions", json=body)
    streamed = offline.http.post("/v1/chat/completions", json=body | {"stream": True})
    assert codes(whole.json()) == codes(events(streamed)[-1]) == [whole.headers[HEADER]]


async def test_a_call_warns_of_a_substitute(offline):
    async with call(offline.url, model="smol") as caller:
        await caller.update(audio={"output": {"voice": "onyx"}})
        await caller.type_in("Hi")
        assert codes(await caller.respond(max_output_tokens=8)) == [SUBSTITUTED]


def test_the_command_warns_of_a_substitute(offline):
    command = [*VOXFLEET, "speak", "Hi.", "-v", "onyx", "--url", offline.url, "--api-key", "unused"]
    environment = isolated_environment(offline.folder)
    done = subprocess.run(command, capture_output=True, check=True, env=environment)
    assert b"the voice 'onyx' could not be downloaded" in done.stderr
