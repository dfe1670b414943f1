"""What came back from the speech route."""

import numpy as np

from tests.support import corpus
from tests.support.audio import decode, encode
from voxfleet_shared.messages import SAMPLE_RATE

RATE = 24_000

_CODEC_PADDING = SAMPLE_RATE // 8
_FRAME = SAMPLE_RATE // 25


def samples(response):
    return np.frombuffer(response.content, "<i2") / 2**15


def seconds(response):
    return len(response.content) / 2 / RATE


def says(fleet, content, text, format="pcm"):
    """A small recogniser may miss a word or two."""
    transcribed = fleet.transcribe(("speech", _as_file(content, format)), language="en").text
    return corpus.character_error_rate([text], [transcribed]) < 20


def holds(content, format, pcm):
    """Whether it is the sound of `pcm` from the first sample to the last, after a codec's delay."""
    found, wanted = decode(_as_file(content, format)), decode(_as_file(pcm, "pcm"))
    if abs(len(found) - len(wanted)) > _CODEC_PADDING:
        return False
    found = np.pad(found, (0, _CODEC_PADDING))
    delay = np.correlate(found, wanted).argmax()
    envelope = _loudness(found[delay : delay + len(wanted)])
    return np.allclose(envelope, _loudness(wanted), rtol=0.5, atol=0.01)


def _loudness(sound):
    """Lossy codecs keep this, where they may not keep the waveform."""
    return sound[: len(sound) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)


def _as_file(content, format):
    return encode(np.frombuffer(content, "<i2") / 2**15, rate=RATE) if format == "pcm" else content


def consent(fleet, recording):
    return fleet.sdk.audio.voice_consents.create(name="Mine", language="en-US", recording=recording)


def enrol(fleet, sample, name="Me", **fields):
    agreed = consent(fleet, sample)
    return fleet.sdk.audio.voices.create(
        name=name, audio_sample=sample, consent=agreed.id, extra_body=fields
    )
