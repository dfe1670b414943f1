"""Puts real names, ids and audio into generated requests, which would else never reach a worker."""

import base64
import random

import numpy as np

from tests.support.audio import encode, silence, speak
from tests.support.jobs import accepted, ended, submit, submit_speech
from voxfleet_gateway.schemas.fields import MOST_SPOKEN

_REAL_SHARE = 0.9
_LONGEST_SPEECH = 200
"""Characters. The most that the route takes would be spoken for an hour."""


def real_values(fleet):
    """By the name of a field, or by that and a part of its route."""
    line = speak("Hello there, my friend.")
    two_channels = np.stack([line, line[::-1]])
    files = [encode(line), encode(two_channels, "ogg", "libopus"), encode(line, "flac", "flac")]
    files += [files[0][:20_001], encode(silence(0.001))]
    texts = [base64.b64encode(file).decode() for file in files]
    kept, doomed = _stored(fleet, files[0]), _stored(fleet, files[0])
    listed = fleet.http.get("/v1/models").json()["data"]
    able = {m["id"]: m["capabilities"] for m in listed if "capabilities" in m}
    chatters = [name for name in able if "chat" in able[name]]
    heard = [{"type": "input_audio", "input_audio": {"data": texts[0], "format": "wav"}}]
    recalled = [{"type": "audio_embedding", "id": kept["embedding_id"][0]}]
    rows = fleet.http.get(f"/v1/audio/embeddings/{kept['embedding_id'][0]}").content
    return {
        **kept,
        "embeddings": [rows, rows[:-1]],
        **{(name, "DELETE"): ids for name, ids in doomed.items()},
        **dict.fromkeys(["file", "recording", "audio_sample"], files),
        **dict.fromkeys(["data", "known_speaker_references"], texts),
        **dict.fromkeys(["language", "languages"], ("en", "de", "zh-Hant", "auto")),
        "model": ["asr", "whisper-1"],
        ("model", "chat"): chatters,
        ("model", "realtime"): chatters,
        ("model", "speech"): ["piper", "tts-1"],
        ("model", "embeddings"): [name for name in able if "embedding" in able[name]],
        "voice": ["alloy", "onyx"],
        "input": ["Hi.", "It is $3.50. [pause:0.1s] Go!"],
        "messages": [[{"role": "user", "content": each}] for each in ("Hi.", heard, recalled)],
        "speakers": [{"A": "Ann"}, {"A": None}],
        "name": ["Ann"],
        "consent": kept["consent_id"],
        ("after", "consents"): kept["consent_id"],
        ("after", "jobs"): kept["job_id"],
    }


class Realism:
    """For one request. Its choices follow from the request alone, so that a failure recurs."""

    def __init__(self, values, label, seed):
        general = {key: each for key, each in values.items() if isinstance(key, str)}
        own = {k[0]: each for k, each in values.items() if isinstance(k, tuple) and k[1] in label}
        self._values = general | own
        self._random = random.Random(seed)

    def mixed(self, value, name=None):
        if isinstance(value, dict):
            return {key: self.mixed(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.mixed(each, name) for each in value]
        if not isinstance(value, str | bytes) or name not in self._values:
            return value
        if name == "input":
            return value[:_LONGEST_SPEECH] if len(value) <= MOST_SPOKEN else value
        return self._real(name) if self._random.random() < _REAL_SHARE else value

    def mended(self, fields, refused):
        """The fields with a real value for the one that was refused, or else without it."""
        if refused not in self._values or fields[refused] in self._values[refused]:
            return {name: value for name, value in fields.items() if name != refused}
        return fields | {refused: self._real(refused)}

    def _real(self, name):
        return self._random.choice(self._values[name])


def _stored(fleet, sound):
    def made(route, file, **fields):
        reply = fleet.http.post(f"/v1/audio/{route}", data=fields, files={file: ("a.wav", sound)})
        return reply.raise_for_status().json()["id"]

    consent = made("voice_consents", "recording", name="Ann", language="en")
    jobs = [
        accepted(submit(fleet, ("a.wav", sound), diarize="true")),
        accepted(submit_speech(fleet, "Hi.")),
    ]
    assert all(ended(fleet, job)["status"] == "completed" for job in jobs)
    hearer = "ultravox" if fleet.http.get("/v1/models/ultravox").is_success else "asr"
    return {
        "consent_id": [consent],
        "voice_id": [made("voices", "audio_sample", name="Ann", consent=consent)],
        "embedding_id": [made("embeddings", "file", model=hearer)],
        "job_id": jobs,
    }
