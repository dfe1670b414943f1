"""The choice of model, and voices that fail or are slow to come, through a real gateway."""

import asyncio
import base64
import contextlib
import json
import re

import numpy as np
import pytest

from tests.support.stub_gateway import FAST, FINE, SPEECH, tts_gateway, vocoder_status
from tests.support.stubs import running_worker
from voxfleet_gateway.session.config import ReadAloud, ResponseConfig
from voxfleet_gateway.tts import pipeline
from voxfleet_gateway.tts.voice_trials import TRIAL_TEXT
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.messages import Role
from voxfleet_shared.speech import AudioChunk, SynthesisTask, TimedSpan

RATE, WORD_S = 24_000, 0.3
REFUSED = {"high_quality": True, "blends_voices": True}
HD = {"model": "tts-1-hd"}


class ToneVocoder:
    """Says each word as a tone that is followed by as much silence, and times it."""

    batch_size, concurrency = 1, 4

    def __init__(self):
        self.tasks, self.unavailable, self.slow = [], set(), set()

    async def run(self, batch):
        task = SynthesisTask.model_validate_json(batch[0].payload)
        if task.voice in self.slow:
            await batch[0].dropped.wait()
        if task.voice in self.unavailable:
            raise UnavailableError(f"Cannot get the voice '{task.voice}'.", param="voice")
        self.tasks += [] if task.text == TRIAL_TEXT else [task]
        seconds, words = WORD_S / task.speed, list(re.finditer(r"\S+", task.text))
        tone = 0.5 * np.sin(np.arange(round(seconds * RATE), dtype=np.float32) / 8)
        audio = AudioChunk.of(np.tile(np.append(tone, 0 * tone), len(words)), RATE)
        spans = tuple(
            TimedSpan(
                start=it.start(),
                end=it.end(),
                start_s=at * 2 * seconds,
                end_s=(at * 2 + 1) * seconds,
            )
            for at, it in enumerate(words)
        )
        return [audio.model_copy(update={"words": spans})]


@pytest.fixture
def serving(bus, redis_server, tmp_path):
    @contextlib.asynccontextmanager
    async def start(cards=None, **settings):
        cards = cards or {"fast": FAST, "fine": FINE}
        settings = {"models": {name: {"source": name} for name in cards}} | settings
        settings |= {"redis_url": redis_server.url, "data_dir": tmp_path}
        async with tts_gateway(bus, vocoder := ToneVocoder(), cards, **settings) as client:
            client.vocoder = vocoder
            yield client

    return start


async def post(client, text="Hello.", **fields):
    client.vocoder.tasks.clear()
    return await client.post("/v1/audio/speech", json=SPEECH | {"input": text} | fields)


async def outcome(client, text="Hello.", **fields):
    """The voices that spoke and then the warnings, or else the status and the error."""
    if (response := await post(client, text, **fields)).is_error:
        return f"{response.status_code} {response.json()['error']['message']}"
    voices = sorted({task.voice for task in client.vocoder.tasks})
    return " ".join([*voices, response.headers.get("x-voxfleet-warnings", "")]).strip()


async def test_the_better_model_speaks_for_tts_1_hd_and_an_alias_finds_any_voice(serving):
    async with serving(voices={"duo": "bella(2)+mike"}) as client:
        for model in ("tts-1-hd", "gpt-4o-mini-tts", "gpt-4o-mini-tts-2025-12-15"):
            assert await outcome(client, model=model) == "heart"
        assert await outcome(client) == await outcome(client, voice="anna", **HD) == "anna"
        assert await outcome(client, voice="bella") == "bella"
        assert await outcome(client, voice="duo") == "bella(2)+mike"
        assert await outcome(client, "Hi. [voice:bella+mike] Hi.") == "anna bella+mike"
        assert "400 The model 'fine' cannot blend" in await outcome(client, voice="bella+anna")
        assert "400 A blend of voices is written" in await outcome(client, voice="bella(x)+mike")
        assert "needs the model 'fine'" in await outcome(client, voice="duo", model="fast")
        assert "400 unknown voice 'bela'" in await outcome(client, "Hi. [voice:bela] Hi.")
        assert not client.vocoder.tasks

        assert (await client.get("/v1/models/tts-1-hd")).json()["alias_of"] == "fine"
        listed = (await client.get("/v1/audio/models")).json()["models"]
        assert listed == [{"id": "fine"}, {"id": "fast"}]
        call = ResponseConfig("gpt-realtime", "alloy")
        reply = await call.speech_request(client.backend)
        assert (reply.selection.default.name, reply.is_reply) == ("anna", True)
        aloud = await call.speech_request(client.backend, ReadAloud("Hi. [voice:bob] Hi."))
        assert [voice.name for voice in aloud.selection.voices()] == ["anna", "bob"]
        assert not aloud.is_reply


async def test_the_configured_default_speaks_for_every_alias(serving):
    async with serving(defaults={"speech": "fast"}) as client:
        assert await outcome(client, **HD) == "anna"


async def test_a_model_whose_voices_were_refused_is_replaced_with_a_warning(serving):
    async with serving({"fast": FAST, "fine": REFUSED}, voices={"onyx": "mike"}) as client:
        assert await outcome(client, **HD) == "anna model_substituted"
        assert await outcome(client, voice="onyx") == "bob model_substituted"
        assert await outcome(client) == "anna"
        assert await outcome(client, voice="bob", **HD) == "bob"
        for fields in ({"model": "fine"}, {"voice": "bella"}, {"voice": "bella+mike"}):
            assert re.match("400 .*'fine' has no voices.*refused", await outcome(client, **fields))
        assert (await client.get("/v1/audio/models")).json()["models"] == [{"id": "fast"}]
        assert (await client.get("/readyz")).is_success


async def test_a_request_waits_for_the_model_that_is_still_downloading(serving, bus):
    models = {name: {"source": name} for name in ("fast", "fine")}
    async with serving({"fast": FAST}, models=models) as client:
        ready = vocoder_status("fine", **FINE)
        await announce(bus, ready.model_copy(update={"state": "loading", "card": None}), 60)
        waiting = [asyncio.create_task(post(client, **it)) for it in (HD, {"voice": "bella"})]
        assert await outcome(client) == "anna"
        assert not (await asyncio.wait(waiting, timeout=0.1))[0]
        await announce(bus, ready, 60)
        async with running_worker(bus, client.vocoder, ModelStage("fine", Role.VOCODER)):
            assert all(response.is_success for response in await asyncio.gather(*waiting))
        assert {task.voice for task in client.vocoder.tasks} == {"anna", "bella", "heart"}


async def test_a_voice_that_fails_or_is_slow_is_reported_and_fails_no_text(serving, monkeypatch):
    late = "This is the start. " * 20
    async with serving() as client:
        assert await outcome(client, f"{late}They say Привет to you.") == "anna rita"
        client.vocoder.unavailable = {"eleni", "rita", "ruslan", "bob"}
        assert await outcome(client, f"{late}They say λόγος to you.") == "anna text_skipped"
        assert "400 The voice cannot read Greek script" in await outcome(client, "λόγος")
        assert "503 Cannot get the voice 'bob'" in await outcome(client, f"{late}[voice:bob] Hi.")

        # Its trial passed a moment ago, so this voice fails only when its turn comes.
        events = await post(client, f"{late}They say Привет to you.", stream_format="sse")
        done = json.loads(events.text.rpartition("data: ")[2])
        assert "text_skipped" in [warning["code"] for warning in done["warnings"]]
        assert client.vocoder.tasks[-1].text == "to you."

        monkeypatch.setattr(pipeline, "_TRIAL_WAIT_S", 0.05)
        monkeypatch.setattr(pipeline, "_PACED_TRIAL_WAIT_S", 0.05)
        client.vocoder.slow = {"dora", "dirk"}
        assert await outcome(client, "Wo ist der Bahnhof?") == "anna language_unsupported"

        async def reply():
            yield "Wo ist der Bahnhof?"

        call = await ResponseConfig("gpt-realtime", "alloy").speech_request(client.backend)
        assert [block async for block in pipeline.speak(client.backend, call, reply())]
        assert [notice.code for notice in call.notices] == ["language_unsupported"]


async def test_words_are_timed_through_pauses_voices_and_both_kinds_of_speed(serving):
    text = 'One two. [pause:0.5s] Say λόγος now.\n\n<prosody rate="50%">Very slow.</prosody>'
    options = {"stream_format": "sse", "timestamp_granularities": ["word"], "speed": 2}
    async with serving() as client:
        response = await post(client, text, **HD, **options)
    speeds = {task.text: task.speed for task in client.vocoder.tasks}
    assert speeds == {"One two.": 1.25, "Say": 1.25, "λόγος": 1, "now.": 1.25, "Very slow.": 1}
    events = [json.loads(data) for data in re.findall("data: (.*)", response.text)]
    words = [word for event in events for word in event.get("words", ())]
    assert " ".join(word["word"] for word in words) == "One two. Say λόγος now. Very slow."
    pcm = b"".join(base64.b64decode(event.get("audio", "")) for event in events)
    loud = np.flatnonzero(abs(np.frombuffer(pcm, "<i2")) > 2000) / RATE
    gaps = np.flatnonzero(np.diff(loud) > 0.05)
    heard = np.stack([loud[[0, *gaps + 1]], loud[[*gaps, -1]]], axis=1)
    assert np.array([(it["start"], it["end"]) for it in words]) == pytest.approx(heard, abs=0.04)
