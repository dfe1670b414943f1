"""Puts real names, ids and audio into generated requests, so that they reach the workers."""

import asyncio
import base64
import random

import numpy as np

from tests.support.audio import encode, silence, speak
from tests.support.jobs import accepted, ended, submit, submit_speech
from tests.webrtc.peers import CALLS, an_offer
from voxfleet_gateway.schemas.fields import MAX_SPEECH_CHARS

_REAL_PROBABILITY = 0.9
_MAX_INPUT_CHARS = 200
"""The route's own limit would take an hour to speak."""


def real_values(fleet):
    """By the name of a field, or by that and a part of its route."""
    speech = speak("Hello there, my friend.")
    two_channels = np.stack([speech, speech[::-1]])
    files = [encode(speech), encode(two_channels, "ogg", "libopus"), encode(speech, "flac", "flac")]
    files += [files[0][:20_001], encode(silence(0.001))]
    texts = [base64.b64encode(file).decode() for file in files]
    stored, to_delete = _create_resources(fleet, files[0]), _create_resources(fleet, files[0])
    listed = fleet.http.get("/v1/models").json()["data"]
    capabilities = {m["id"]: m["capabilities"] for m in listed if "capabilities" in m}
    chat_models = [name for name in capabilities if "chat" in capabilities[name]]
    inline_audio = [{"type": "input_audio", "input_audio": {"data": texts[0], "format": "wav"}}]
    stored_audio = [{"type": "audio_embedding", "id": stored["embedding_id"][0]}]
    rows = fleet.http.get(f"/v1/audio/embeddings/{stored['embedding_id'][0]}").content
    return {
        **stored,
        "embeddings": [rows, rows[:-1]],
        **{(name, "DELETE"): ids for name, ids in to_delete.items()},
        **dict.fromkeys(["file", "audio_file", "recording", "audio_sample"], files),
        ("file", "speakers"): [encode(np.tile(speech, 3))],
        **dict.fromkeys(["data", "known_speaker_references"], texts),
        **dict.fromkeys(["language", "languages"], ("en", "de", "zh-Hant", "auto")),
        "model": ["asr", "whisper-1"],
        ("model", "chat"): chat_models,
        ("model", "realtime"): chat_models,
        ("model", "speech"): ["piper", "tts-1"],
        ("model", "embeddings"): [
            name for name in capabilities if "embedding" in capabilities[name]
        ],
        "voice": ["alloy", "onyx"],
        "input": ["Hi.", "It is $3.50. [pause:0.1s] Go!"],
        "messages": [
            [{"role": "user", "content": each}] for each in ("Hi.", inline_audio, stored_audio)
        ],
        "speakers": [{"A": "Ann"}, {"A": None}],
        "name": ["Ann"],
        "edits": [[{"find": "e", "replace": "a b"}], [{"start": 0, "end": 1, "text": "Hi."}]],
        "job": stored["job_id"],
        "label": ["A"],
        "sdp": [asyncio.run(an_offer())],
        ("session", "calls"): ["{}", '{"type": "transcription"}'],
        "consent": stored["consent_id"],
        ("after", "consents"): stored["consent_id"],
        ("after", "jobs"): stored["job_id"],
    }


def new_call(fleet, real):
    """Its id. No client connects, so it lasts only until the deadline for that."""
    reply = fleet.http.post(CALLS, content=real["sdp"][0]).raise_for_status()
    return reply.headers["location"].rpartition("/")[2]


class RealValueMixer:
    """For one request. Its choices follow from the request alone, so that a failure recurs."""

    def __init__(self, values, label, seed):
        general = {key: each for key, each in values.items() if isinstance(key, str)}
        own = {k[0]: each for k, each in values.items() if isinstance(k, tuple) and k[1] in label}
        self._values = general | own
        self._random = random.Random(seed)

    def mix(self, value, name=None):
        if isinstance(value, dict):
            return {key: self.mix(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.mix(each, name) for each in value]
        if not isinstance(value, str | bytes) or name not in self._values:
            return value
        if name == "input":
            return value[:_MAX_INPUT_CHARS] if len(value) <= MAX_SPEECH_CHARS else value
        return self._real(name) if self._random.random() < _REAL_PROBABILITY else value

    def repair(self, fields, refused):
        """The fields with a real value for the one that was refused, or else without it."""
        if refused not in self._values or fields[refused] in self._values[refused]:
            return {name: value for name, value in fields.items() if name != refused}
        return fields | {refused: self._real(refused)}

    def _real(self, name):
        return self._random.choice(self._values[name])


def _create_resources(fleet, audio):
    def create(route, file, **fields):
        reply = fleet.http.post(f"/v1/audio/{route}", data=fields, files={file: ("a.wav", audio)})
        return reply.raise_for_status().json()["id"]

    consent = create("voice_consents", "recording", name="Ann", language="en")
    jobs = [
        accepted(submit(fleet, ("a.wav", audio), diarize="true", keep_audio="true")),
        accepted(submit_speech(fleet, "Hi.")),
    ]
    assert all(ended(fleet, job)["status"] == "completed" for job in jobs)
    audio_model = "ultravox" if fleet.http.get("/v1/models/ultravox").is_success else "asr"
    sample = {"file": ("a.wav", encode(speak()))}
    speaker = fleet.http.post("/v1/speakers", data={"name": "Ann"}, files=sample).raise_for_status()
    return {
        "speaker_id": [speaker.json()["id"]],
        "consent_id": [consent],
        "voice_id": [create("voices", "audio_sample", name="Ann", consent=consent)],
        "embedding_id": [create("embeddings", "file", model=audio_model)],
        "job_id": jobs,
    }
