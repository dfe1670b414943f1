"""Wyoming's protocol and limits, on a real gateway with a stub vocoder."""

import asyncio
import contextlib
import json

import httpx2
import numpy as np
import pytest
from wyoming.audio import AudioChunk, AudioStart
from wyoming.info import Describe, SelectProgram
from wyoming.ping import Ping
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

from tests.support import wyoming_client as wy
from tests.support.stub_gateway import FAST, FINE, SPEECH, tts_gateway
from tests.support.stubs import until, worker_status
from voxfleet_gateway.api.wyoming import server
from voxfleet_gateway.audio.incoming import IncomingAudio
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_gateway.schemas.wyoming import TranscribeData
from voxfleet_shared import speech
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role
from voxfleet_shared.serving import listen, listen_for_wyoming

FIRST, SECOND = "The lights in the kitchen are now on. ", "The door is locked as well."
KEYS = {"home": {"key": "quince", "max_requests": 1, "max_audio_s": 2}, "office": "medlar"}
HEADERS = {"authorization": "Bearer quince"}


class Vocoder:
    batch_size, concurrency = 1, 4

    def __init__(self):
        self.tasks = []

    async def run(self, batch):
        self.tasks.append(task := speech.SynthesisTask.model_validate_json(batch[0].payload))
        tone = 0.5 * np.sin(np.arange(200 * len(task.text), dtype=np.float32) / 8)
        return [speech.AudioChunk.of(tone, 24_000)]


@pytest.fixture
def serving(bus, redis_server, tmp_path):
    @contextlib.asynccontextmanager
    async def start(cards=None, **settings):
        cards = cards or {"fast": FAST, "fine": FINE}
        settings |= {"redis_url": redis_server.url, "data_dir": tmp_path}
        settings["models"] = {name: {"source": name} for name in ("model", *cards)}
        for role in (Role.ENCODER, Role.DECODER):  # They take no tasks, and silence makes none.
            await announce(bus, worker_status(role, role=role), lease_s=60)
        async with tts_gateway(bus, vocoder := Vocoder(), cards, **settings) as it:
            with listen("127.0.0.1", 0) as listener:
                it.vocoder, it.stop, it.port = vocoder, asyncio.Event(), listener.getsockname()[1]
                it.address = f"tcp://127.0.0.1:{it.port}"
                async with server.wyoming_server(it.backend, listener, it.stop):
                    yield it

    return start


async def reply_to(gateway, sent):
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
    with contextlib.closing(writer):
        writer.write(sent)
        return (await reader.read()).decode()


async def test_voices_are_listed_and_speak_as_they_do_through_v1(serving):
    async with serving(voices={"butler": {"en": "bob", "de": "dirk"}, "lost": "nobody"}) as it:
        info = await wy.describe(it.address)
        (asr,), (tts,) = info.asr, info.tts
        assert [(model.name, model.languages) for model in asr.models] == [("model", ["en", "de"])]
        languages = {voice.name: voice.languages for voice in tts.voices}
        wanted = {"alloy": ["en"], "butler": ["en", "de"], "dora": ["de"], "fleur": ["fr"]}
        assert wanted.items() <= languages.items()
        assert "lost" not in languages
        assert not it.vocoder.tasks

        async with wy.connect(it.address) as client:
            await wy.send(client, [SelectProgram("voxfleet"), Ping("there?")])
            assert (await client.read_event()).data == {"text": "there?"}
            for voice, used in [({"name": "heart"}, "heart"), ({"language": "de-DE"}, "dora")]:
                await wy.send(client, [Synthesize(FIRST, SynthesizeVoice(**voice))])
                events = await wy.read_until(client, "audio-stop")
                assert AudioStart.from_event(events[0]) == AudioStart(24_000, 2, 1)
                assert it.vocoder.tasks[-1].voice == used
            body = SPEECH | {"input": FIRST, "language": "de"}
            assert wy.audio_of(events) == (await it.post("/v1/audio/speech", json=body)).content

            # Audio comes before the text ends, and the text that is repeated is not spoken again.
            it.vocoder.tasks.clear()
            *opening, whole, stop = wy.text_stream(FIRST[:9], FIRST[9:], SECOND)
            await wy.send(client, opening)
            events = await wy.read_until(client, "audio-chunk")
            await wy.send(client, [whole, stop])
            events += await wy.read_until(client, "synthesize-stopped")
            assert " ".join(task.text for task in it.vocoder.tasks) == FIRST + SECOND
            framing = [event.type for event in events if event.type != "audio-chunk"]
            assert framing == ["audio-start", "audio-stop", "synthesize-stopped"]


async def test_a_model_that_has_not_been_downloaded_is_listed(serving):
    cards = {"cold": {"weights": "", "voices": {"fr": ("fleur",)}}}
    async with serving(cards) as it:
        assert it.backend.catalog.card("cold").is_provisional
        (tts,) = (await wy.describe(it.address)).tts
        languages = {voice.name: voice.languages for voice in tts.voices}
        assert (languages["alloy"], languages["fleur"]) == (["en"], ["fr"])


async def test_a_fleet_that_may_yet_gain_a_service_is_not_described(serving):
    async with serving({"mute": {}}) as it:
        assert (await wy.describe(it.address)).tts == []
        models = it.backend.settings.models
        late = it.backend.settings.model_copy(update={"models": models | {"late": models["mute"]}})
        it.backend.reconfigure(late)
        error = wy.error_of(await wy.exchange(it.address, [Describe()]))
        assert "'late' is still starting" in error["text"]


async def test_bad_input_gets_an_error_that_names_it_and_ends_the_connection(serving):
    async with serving(max_audio_s=40, max_upload_mb=1, stall_timeout_s=30) as it:
        for events, cause in [
            ([Synthesize("Hello.", SynthesizeVoice("nobody"))], "nobody"),
            ([Synthesize("...")], "nothing that can be spoken"),
            ([Synthesize("a" * 100_001)], "100,000 characters"),
            (wy.text_stream("Hello", "a" * 100_000)[:3], "100,000 characters"),
            ([SynthesizeStart(), SynthesizeStart()], "synthesize-stop"),
            (wy.recording(b"", language="fr"), "language"),
            (wy.recording(b"", name="large"), "large"),
            (wy.recording(b"", rate=0), "rate"),
            ([AudioStart(16_000, 2, 1), AudioChunk(8000, 2, 1, b"\0\0")], "changed"),
            (wy.recording(bytes(42 * 8000), rate=4000), "max_audio_s"),
            (wy.recording(bytes(1_100_000), rate=96_000, channels=8), "max_upload_mb"),
        ]:
            assert cause in wy.error_of(await wy.exchange(it.address, events))["text"]

        # Only the header is sent, so a length is refused before it is waited for.
        for header, cause in [
            ({"type": "describe", "data_length": 10**9}, "512 KB"),
            ({"type": "audio-chunk", "payload_length": 10**12}, "max_upload_mb"),
            ({"type": "audio-chunk", "payload_length": -1}, "payload_length"),
            ({"type": "synthesize", "data": {"text": ["Hello."]}}, "text"),
            ([], "JSON object"),
        ]:
            assert cause in await reply_to(it, json.dumps(header).encode() + b"\n")
        assert "512 KB" in await reply_to(it, b" " * 600_000)

        it.vocoder.tasks.clear()
        body = "\n" + json.dumps({"type": "synthesize", "data": {"text": "Hello."}}) + "\n"
        with pytest.raises(httpx2.RemoteProtocolError):
            await it.post(f"http://127.0.0.1:{it.port}/", content=body)
        assert not it.vocoder.tasks
        assert await wy.transcript(it.address, b"") == ""
        assert not it.backend.limiter._limiters["requests"].held


@pytest.mark.parametrize(("letters", "kept"), [(10, 1000), (200, 500)])
def test_a_home_with_too_many_names_keeps_the_first(letters, kept):
    names = [str(number).zfill(letters) for number in range(1200)]
    data = {"transcript_names": ["x" * 1001, *names[:600]], "transcript_terms": names}
    form = TranscriptionForm.parse({"model": "m", "keywords": TranscribeData.parse(data).keywords})
    assert form.keywords == names[:kept]


async def test_clients_share_their_keys_limits_and_usage_with_v1(serving):
    async with serving(keys=KEYS, wyoming_key="home") as it:
        body = SPEECH | {"input": "Hello."}
        async with wy.connect(it.address) as client:
            await wy.send(client, [SynthesizeStart(), Ping()])
            await wy.read_until(client, "pong")
            refused = await it.post("/v1/audio/speech", json=body, headers=HEADERS)
            assert refused.status_code == 429
            error = wy.error_of(await wy.exchange(it.address, [Synthesize("Hello.")]))
            assert error["code"] == "rate_limit_exceeded"
            assert (await wy.describe(it.address)).tts
        await until(lambda: not it.backend.limiter._limiters["requests"].held)
        error = wy.error_of(await wy.exchange(it.address, wy.recording(bytes(4 * 32_000))))
        assert error["code"] == "audio_too_long"

        await wy.transcript(it.address, bytes(32_000))
        await wy.exchange(it.address, wy.text_stream(FIRST, SECOND), "synthesize-stopped")
        usage = (await it.get("/v1/usage", headers=HEADERS)).json()["data"]
        counted = {row["model"]: (row["requests"], row["characters"]) for row in usage}
        assert counted == {"model": (1, 0), "fast": (1, len(FIRST + SECOND))}
        others = await it.get("/v1/usage", headers={"authorization": "Bearer medlar"})
        assert others.json()["data"] == []


async def test_an_open_connection_follows_a_change_of_keys(serving):
    async with serving() as it, wy.connect(it.address) as client:
        await wy.send(client, [Synthesize("Hello.")])
        assert wy.audio_of(await wy.read_until(client, "audio-stop"))
        changed = Settings(keys={"home": {"key": "quince", "max_requests": 0}}, wyoming_key="home")
        update = {"keys": changed.keys, "wyoming_key": changed.wyoming_key}
        it.backend.reconfigure(it.backend.settings.model_copy(update=update))
        await wy.send(client, [Synthesize("Hello.")])
        assert "may have 0 requests" in wy.error_of(await wy.read_until(client))["text"]


@pytest.mark.survival
async def test_idle_and_stalled_connections_are_closed(serving, monkeypatch):
    monkeypatch.setattr(server, "MAX_IDLE", 1)
    async with serving(stall_timeout_s=0.3) as it, wy.connect(it.address) as oldest:
        await wy.send(oldest, [Describe()])
        await wy.read_until(oldest, "info")
        assert "stall_timeout_s" in await reply_to(it, b'{"type": "desc')
        assert await wy.read_until(oldest) == []


@pytest.mark.survival
async def test_a_stopping_gateway_finishes_requests_for_drain_s(serving):
    async with (
        serving(drain_s=1) as it,
        wy.connect(it.address) as prompt,
        wy.connect(it.address) as slow,
        wy.connect(it.address) as idle,
    ):
        await wy.exchange(it.address, wy.text_stream(FIRST), "synthesize-stopped")  # To warm up.
        for client in (prompt, slow):
            await wy.send(client, [SynthesizeStart(), SynthesizeChunk("Hello."), Ping()])
            await wy.read_until(client, "pong")
        it.stop.set()
        assert await wy.read_until(idle) == []
        await wy.send(prompt, [SynthesizeStop()])
        assert (await wy.read_until(prompt))[-1].type == "synthesize-stopped"
        assert "drain_s" in wy.error_of(await wy.read_until(slow))["text"]
        with pytest.raises(ConnectionRefusedError):
            await wy.describe(it.address)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_key": "quince"}, "needs wyoming_key"),
        ({"keys": KEYS, "wyoming_key": "default"}, "valid names: home, office"),
        ({"keys": KEYS, "wyoming_key": "quince"}, "not the name of a key"),
        ({"wyoming_key": "home"}, "no keys"),
    ],
)
def test_it_does_not_start_without_a_valid_key(settings, cause):
    assert listen_for_wyoming(Settings(**settings)) is None
    with pytest.raises(SetupError, match=cause) as raised:
        listen_for_wyoming(Settings(**settings, wyoming_port=0))
    assert "quince" not in raised.value.message


@pytest.mark.parametrize(
    ("rate", "width", "channels"), [(16_000, 2, 1), (8000, 1, 1), (44_100, 3, 2), (48_000, 4, 2)]
)
async def test_pcm_of_any_shape_may_be_cut_anywhere(rate, width, channels):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)

    levels = (tone(rate) * 2 ** (8 * width - 1) + 128 * (width == 1)).round().astype("<i4")
    pcm = levels.repeat(channels).view(np.uint8).reshape(-1, 4)[:, :width].tobytes()
    audio = IncomingAudio(rate, width, channels, max_seconds=2)

    async def write():
        for at in range(0, len(pcm), 1001):
            await audio.write(pcm[at : at + 1001])
        await audio.end()

    await asyncio.gather(write(), audio.wait_for(10**6))
    (samples,) = audio.blocks(10**6)
    assert audio.decoded_seconds == 2
    np.testing.assert_allclose(samples[100:-100], tone(16_000)[100:-100], atol=0.01)
