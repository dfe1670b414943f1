"""Makes recordings: speech by Piper, in any container."""

import functools
import hashlib
import io
import json
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

import av
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice, SynthesisConfig

from tests.support.voices import SOURCE
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.samples import to_frame
from voxfleet_shared.config import Settings

RATE = 16_000
SENTENCE = "The weather was cold, so the children stayed inside and played a game."
_RECORDINGS = Settings().cache_dir / "tests" / "speech"
_VOICES = {
    "woman": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "man": "en/en_US/john/medium/en_US-john-medium.onnx",
    "british": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}


@functools.cache
def _voice(kind):
    model, config = (hf_hub_download(SOURCE, _VOICES[kind] + end) for end in ("", ".json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A second thread would spin on a core that a fleet needs.
    session = onnxruntime.InferenceSession(model, options)
    return PiperVoice(session, PiperConfig.from_dict(json.loads(Path(config).read_bytes())))


@functools.cache
def speak(text=SENTENCE, voice="woman"):
    """Piper's recording is kept on disk, since every process and suite asks for the same few."""
    recipe = repr((text, voice, version("piper-tts"), Path(__file__).read_bytes()))
    path = _RECORDINGS / f"{hashlib.sha256(recipe.encode()).hexdigest()}.wav"
    if not path.exists():
        _RECORDINGS.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_RECORDINGS, delete=False) as draft:
            draft.write(_synthesise(text, voice))
        Path(draft.name).replace(path)
    return decode(path.read_bytes())


def _synthesise(text, voice):
    chunks = list(_voice(voice).synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0)))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks]) * 0.5
    return encode(samples, rate=chunks[0].sample_rate)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def tone(seconds, rate=RATE):
    return (0.3 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)).astype("f")


def encode(
    samples,
    container="wav",
    codec="pcm_s16le",
    rate=RATE,
    starts=(0,),
    output_rate=None,
    bit_rate=None,
):
    """`samples` is [samples] or [channels, samples], and is written at each time in `starts`."""
    channels = np.atleast_2d(samples).astype(np.float32)
    layout = "mono" if len(channels) == 1 else "stereo"
    output = io.BytesIO()
    with av.open(output, "w", format=container) as file:
        stream = file.add_stream(codec, rate=output_rate or rate, layout=layout)
        if bit_rate:
            stream.bit_rate = bit_rate
        for start in starts:
            for at in range(0, channels.shape[1], 1024):
                part = np.ascontiguousarray(channels[:, at : at + 1024])
                frame = av.AudioFrame.from_ndarray(part, format="fltp", layout=layout)
                frame.sample_rate, frame.pts = rate, round(start * rate) + at
                file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return output.getvalue()


def encode_tracks(*tracks, languages=()):
    output = io.BytesIO()
    with av.open(output, "w", format="matroska") as file:
        streams = [file.add_stream("flac", rate=RATE, layout="mono") for _ in tracks]
        for stream, language in zip(streams, languages, strict=False):
            stream.metadata["language"] = language
        for stream, samples in zip(streams, tracks, strict=True):
            frame = to_frame(samples, RATE)
            frame.pts = 0
            file.mux(stream.encode(frame) + stream.encode(None))
    return output.getvalue()


def decode(data, filename=""):
    return np.concatenate(list(Recording(io.BytesIO(data), filename).blocks(RATE)))


def upload(*parts):
    return "speech.wav", encode(np.concatenate(parts))


def words(text):
    return re.findall(r"[\w']+", text.lower())
