"""Wyoming through `serve`, with real models. tests/api has its protocol and limits."""

import numpy as np

from tests.support import wyoming_client as wy
from tests.support.audio import SENTENCE, encode, silence, speak, words
from voxfleet_gateway.audio.samples import quantise


async def test_text_comes_while_audio_is_arriving_and_ends_as_through_v1(fleet):
    samples = np.concatenate([speak(), silence(45), speak("Turn off the lights.")])
    *opening, stop = wy.recording(quantise(samples).tobytes(), language="en-US", context={"a": 1})
    async with wy.connect(wy.address_in(fleet.process.output)) as client:
        await wy.send(client, opening)
        start, first = await wy.read_until(client, "transcript-chunk")
        assert (start.type, words(first.data["text"])) == ("transcript-start", words(SENTENCE))
        await wy.send(client, [stop])
        second, final, _ = await wy.read_until(client, "transcript-stop")
    text = fleet.transcribe(("a.wav", encode(samples)), language="en").text
    assert final.data == {"text": text, "language": "en", "context": {"a": 1}}
    assert second.data["text"] == text != first.data["text"]
