"""The pipeline's ordering, backpressure and failures, with a fake vocoder."""

import asyncio
import contextlib
import json
import random
import re

import httpx2
import numpy as np
import pytest

from tests.support.stub_gateway import FINE, SPEECH, tts_gateway
from tests.support.stubs import until
from voxfleet_gateway.storage.records import Record
from voxfleet_gateway.tts.pipeline import SpeechRequest, select_voices, speak
from voxfleet_gateway.tts.voice_trials import TRIAL_TEXT
from voxfleet_gateway.tts.voices import directory
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_shared.errors import InvalidRequestError, TaskFailedError, UnavailableError
from voxfleet_shared.speech import AudioChunk, SynthesisTask

NUMBERED = " ".join(f"This is sentence {number}." for number in range(1, 301))


class CountingVocoder:
    """Says the number in each text chunk as that sample value, after a while."""

    batch_size, concurrency = 1, 4
    unavailable = ()

    def __init__(self, samples):
        self.chunks, self._samples, self._delays = [], samples, random.Random(0)

    async def run(self, batch):
        task = SynthesisTask.model_validate_json(batch[0].payload)
        self.chunks += [] if task.text == TRIAL_TEXT else [task]
        await asyncio.sleep(self._delays.uniform(0, 0.004))
        if "hang" in task.text:
            await batch[0].dropped.wait()
        if "fail" in task.text:
            raise TaskFailedError("It broke.")
        number = int(found[0]) if (found := re.search(r"\d+", task.text)) else 1
        pcm = np.full(self._samples, number, "<i2").tobytes()
        if task.voice not in self.unavailable:
            return [AudioChunk(pcm=pcm, rate=24_000)]
        if not task.or_default:
            raise UnavailableError(f"Cannot get the voice '{task.voice}'.")
        return [AudioChunk(pcm=pcm, rate=24_000, substitute="bob")]


@pytest.fixture
def speaking(bus, redis_server, tmp_path):
    @contextlib.asynccontextmanager
    async def start(samples=1, **settings):
        settings |= {"redis_url": redis_server.url, "data_dir": tmp_path}
        async with tts_gateway(bus, vocoder := CountingVocoder(samples), **settings) as client:
            yield (
                vocoder,
                lambda **fields: client.stream("POST", "/v1/audio/speech", json=SPEECH | fields),
            )

    return start


async def test_chunks_that_finish_out_of_order_come_back_once_each_in_order(speaking):
    async with speaking() as (_, post), post(input=NUMBERED, normalize=False) as response:
        assert np.frombuffer(await response.aread(), "<i2").tolist() == list(range(1, 301))


async def test_a_voice_that_does_not_time_its_words_has_them_estimated(speaking):
    fields = {"input": "One two.", "stream_format": "sse", "timestamp_granularities": ["word"]}
    async with speaking(samples=24_000) as (_, post), post(**fields) as response:
        events = [json.loads(it) for it in re.findall(rb"data: (.*)", await response.aread())]
    words = [word for event in events for word in event.get("words", ())]
    assert (len(words), words[0]["start"], words[-1]["end"]) == (2, 0, 1)
    assert [warning["code"] for warning in events[-1]["warnings"]] == ["words_estimated"]


async def test_a_client_that_stops_reading_holds_back_its_own_text_and_leaving_ends_it(
    speaking, redis_server
):
    async with speaking(samples=500_000) as (vocoder, post):
        async with post(input=NUMBERED):
            await asyncio.sleep(1)
            assert len(vocoder.chunks) < 30
        await until(lambda: not redis_server.client.keys("voxfleet:task:*"))


async def test_hanging_up_cancels_the_chunks_under_way(speaking, redis_server):
    async with speaking() as (vocoder, post):
        async with post(input="Hello. " + "Now we hang. " * 9):
            await until(lambda: len(vocoder.chunks) > 3)
        await until(lambda: not redis_server.client.keys("voxfleet:task:*"))


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
async def test_a_failure_part_way_is_never_a_short_success(speaking, stream_format):
    received = bytearray()

    async def read(response):
        async for part in response.aiter_bytes():
            received.extend(part)

    async with speaking() as (_, post):
        async with post(
            input="One is fine. Two will fail.", stream_format=stream_format
        ) as response:
            with pytest.raises(httpx2.RemoteProtocolError):
                await read(response)
        assert (b"It broke." in received) == (stream_format == "sse")
        for fields in (
            {"input": "[pause:1s] I fail."},
            {"input": "Fine. I fail.", "stream": False},
        ):
            async with post(**fields) as response:
                assert json.loads(await response.aread())["error"]["message"] == "It broke."


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"input": "It is 3 metres to the door."}, [("anna", "It is three metres to the door.")]),
        (
            {"input": "Das sind 3,5 Prozent und nicht mehr."},
            [("dora", "Das sind drei Komma fünf Prozent und nicht mehr.")],
        ),
        ({"input": "$3", "language": "auto"}, [("anna", "three dollars")]),
        ({"input": "Hotel 3", "language": "de-AT"}, [("dora", "Hotel 3")]),
        (
            {"input": "This is what he said to us. Привет."},
            [("anna", "This is what he said to us."), ("rita", "Привет.")],
        ),
        (
            {"input": "Use SQL in Москва.", "voice": "boss", "lexicon": {"Москва": "Moscow"}},
            [("bob", "Use sequel in Moscow.")],
        ),
    ],
)
async def test_a_name_maps_to_a_voice_for_each_language(speaking, fields, expected):
    voices = {"alloy": {"de": "dora", "ru": "rita"}, "boss": "bob"}
    async with (
        speaking(voices=voices, lexicon={"SQL": "sequel"}) as (vocoder, post),
        post(**fields) as response,
    ):
        await response.aread()
    assert [(chunk.voice, chunk.text) for chunk in vocoder.chunks] == expected


@pytest.fixture
async def backend(bus, redis_server, tmp_path):
    settings = {
        "redis_url": redis_server.url,
        "data_dir": tmp_path,
        "keys": {name: {"key": name * 20} for name in ("ada", "ben")},
        "voices": {"alloy": {"ru": "rita"}, "onyx": "Narrator"},
    }
    async with tts_gateway(bus, vocoder := CountingVocoder(1), **settings) as client:
        client.backend.vocoder = vocoder
        yield client.backend


async def notice_codes(backend, text, **options):
    """The notices' codes as each block comes."""

    async def texts():
        yield text

    backend.vocoder.unavailable = ("anna",)
    selection = await VoiceDirectory(backend).select("tts-1", "alloy")
    blocks = speak(backend, SpeechRequest(selection, normalize=False, **options), texts())
    return [[notice.code for notice in selection.notices] async for _ in blocks]


async def test_a_substitute_is_known_by_the_first_audio_and_reads_the_rest(backend):
    assert await notice_codes(backend, "Hi. This is 2. This is 3.") == [["voice_substituted"]] * 3
    assert [chunk.voice for chunk in backend.vocoder.chunks] == ["anna", "bob", "bob"]


async def test_no_voice_is_substituted_once_the_caller_cannot_be_told(backend):
    text = "Привет, как у вас сегодня дела? Всё хорошо. Fine."
    with pytest.raises(UnavailableError, match="Cannot get the voice 'anna'"):
        await notice_codes(backend, text)
    assert (await notice_codes(backend, text, live=False))[-1] == ["voice_substituted"]


async def test_a_keys_own_voice_comes_before_a_shared_one_of_its_name(backend, monkeypatch):
    monkeypatch.setattr(directory, "can_clone", lambda card: True)
    for key in ("default", "ada"):
        store, fields = backend.by_key[key].records.voices, {"name": "Narrator", "transcript": key}
        await store.add(Record(store.new_id(), fields, {"samples": np.zeros(1, np.float32)}))

    async def owner(key, name):
        selection = await VoiceDirectory(backend.by_key[key]).select("tts-1", name)
        return selection.default.reference.transcript

    assert await owner("ada", "Narrator") == "ada"
    assert await owner("ada", "onyx") == await owner("ben", "Narrator") == "default"

    store = backend.by_key["ada"].records.voices
    fields = {"name": "Me (old)", "transcript": "private"}
    await store.add(Record(store.new_id(), fields, {"samples": np.zeros(1, np.float32)}))
    text = "Hello. [voice:Me (old)] Hello."
    selection = await select_voices(backend.by_key["ada"], "tts-1", "bob", text)
    assert selection.voices()[1].reference.transcript == "private"
    with pytest.raises(InvalidRequestError):
        await select_voices(backend.by_key["ben"], "tts-1", "bob", text)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_chunk_is_made_in_parts_only_while_playback_has_little_lead(
    bus, redis_server, tmp_path, stream
):
    cards = {"model": FINE | {"streams_audio": True}}
    text = "Hi. This second sentence is a good deal longer. A short one. And another one."
    settings = {"redis_url": redis_server.url, "data_dir": tmp_path}
    async with tts_gateway(bus, vocoder := CountingVocoder(1), cards, **settings) as client:
        body = SPEECH | {"input": text, "stream": stream}
        (await client.post("/v1/audio/speech", json=body)).raise_for_status()
    assert [task.eager for task in vocoder.chunks] == [stream, stream, False, False]
