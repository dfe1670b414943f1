import asyncio
import contextlib

import pytest

from tests.support.stub_gateway import SPEECH, tts_gateway
from voxfleet_shared.speech import AudioChunk, SynthesisTask


class Vocoder:
    """It holds a text with "wait" in it until `go` is set, and answers "loud" with 2 MB."""

    batch_size, concurrency = 1, 64
    deprioritised = ()

    def __init__(self):
        self.texts, self.go = [], asyncio.Event()

    async def run(self, batch):
        self.texts.append(text := SynthesisTask.model_validate_json(batch[0].payload).text.lower())
        if "wait" in text:
            await self.go.wait()
        return [AudioChunk(pcm=b"\1\0" * (1 << 20 if "loud" in text else 1), rate=24_000)]


@pytest.fixture
def vocoder():
    return Vocoder()


@pytest.fixture
def gateway(bus, redis_server, tmp_path, vocoder):
    @contextlib.asynccontextmanager
    async def start(**settings):
        settings |= {"redis_url": redis_server.url, "data_dir": tmp_path}
        async with tts_gateway(bus, vocoder, **settings) as client:

            def speak(text="Hello.", key="", headers=(), **fields):
                headers = dict(headers) | ({"authorization": f"Bearer {key}"} if key else {})
                body = SPEECH | {"input": text} | fields
                sending = client.post("/v1/audio/speech", json=body, headers=headers)
                return asyncio.create_task(sending)

            client.speak = speak
            yield client

    return start
