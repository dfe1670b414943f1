"""What came back from the speech route."""

import numpy as np

from harness import corpus
from tests.support.audio import encode

RATE = 24_000


def samples(response):
    return np.frombuffer(response.content, "<i2") / 2**15


def seconds(response):
    return len(response.content) / 2 / RATE


def says(fleet, content, text, format="pcm"):
    """Piper never says a line the same way twice, so a small listener may miss a word or two."""
    if format == "pcm":
        content = encode(np.frombuffer(content, "<i2") / 2**15, rate=RATE)
    heard = fleet.transcribe(("speech", content), language="en").text
    return corpus.character_error_rate([text], [heard]) < 20


def consent(fleet, recording):
    return fleet.sdk.audio.voice_consents.create(name="Mine", language="en-US", recording=recording)


def enrol(fleet, sample, name="Me", **fields):
    agreed = consent(fleet, sample)
    return fleet.sdk.audio.voices.create(
        name=name, audio_sample=sample, consent=agreed.id, extra_body=fields
    )
