"""What is said to the clients, and how their results are judged."""

import asyncio
import io
import re
import types
import wave
from pathlib import Path

import openai

from tests.support.wyoming_client import address_in

ROOT = Path(__file__).parents[2]
RATE = 24_000
REQUEST = "Tell me a long story about a dog."
QUESTION = "What is the capital of France?"
TO_READ = ("What color is the sky in the morning?", "Please tell me before the children come home.")
"""A model that answered these, instead of reading them, would say something else."""
INSTRUCTIONS = "You are a helpful assistant."
MAX_TOKENS = 20


class Fleet:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder

    @property
    def wyoming(self):
        return address_in((self.folder / "gateway.log").read_text())

    def documented(self, heading, file="clients.md"):
        """Runs the code under a heading of the docs against this fleet; gives its names."""
        page = (ROOT / "docs" / file).read_text()
        code = re.search(rf"^## {heading}\n+```python\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]
        names = {}
        exec(re.sub(r"(?<=://)[^/]+", self.url.removeprefix("http://"), code), names)
        return types.SimpleNamespace(**names)

    def recording(self, line):
        """The line and a closing pause, as 16-bit samples."""
        return recording_path(self.folder, line).read_bytes() + bytes(2 * 2 * RATE)

    def packets(self, line):
        """The recording, 20 ms at a time."""
        sound, size = self.recording(line), 2 * RATE // 50
        return [sound[at : at + size] for at in range(0, len(sound), size)]

    async def transcribe(self, sound):
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            writer.writeframes(sound)
        async with openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="unused") as client:
            return await client.audio.transcriptions.create(
                file=("reply.wav", file), model="whisper-1", language="en", response_format="text"
            )

    async def assert_says(self, sound, text):
        """Whisper may mishear a word or two of Piper's."""
        transcribed, said = words(await self.transcribe(sound)), words(text)
        assert sum(word in transcribed for word in said) >= 0.7 * len(said), transcribed
        assert len(transcribed) <= 1.5 * len(said), transcribed


def recording_path(folder, line):
    return folder / f"{'-'.join(words(line))}.pcm"


def words(text):
    return re.findall(r"[\w']+", text.lower())


async def until(condition, errors, seconds=120):
    """Waits for the condition, unless a client reports an error first."""
    async with asyncio.timeout(seconds):
        while not (result := condition()):
            assert not errors
            await asyncio.sleep(0.02)
    return result
