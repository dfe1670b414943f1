"""Measures one speech request, whose chunks may be spoken by different models."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.storage.usage import Usage


class SpeechTally:
    """Characters are those of the text as written, with its markup and before normalisation."""

    def __init__(self) -> None:
        self._model = ""
        self._read = self._spoken = 0
        self._characters: Counter[str] = Counter()
        self._samples: defaultdict[str, int] = defaultdict(int)

    async def read(self, texts: AsyncIterator[str]) -> AsyncIterator[str]:
        async for text in texts:
            self._read += len(text)
            yield text

    def begin_chunk(self, model: str, end: int) -> None:
        """`end` is where the chunk ends in the text."""
        self._characters[model] += max(end - self._spoken, 0)
        self._model, self._spoken = model, max(end, self._spoken)
        self._samples[model] += self._samples.pop("", 0)  # A pause before the first chunk.

    def add_audio(self, samples: int) -> None:
        self._samples[self._model] += samples

    def finish(self) -> None:
        """What follows the last chunk, such as a closing tag, counts with it."""
        if self._model:
            self.begin_chunk(self._model, self._read)

    def by_model(self) -> dict[str, Usage]:
        return {
            model: Usage(
                requests=1, audio_seconds=self._samples[model] / OUTPUT_RATE, characters=characters
            )
            for model, characters in self._characters.items()
        }
