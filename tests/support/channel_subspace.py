"""Fits the speaker models' channel subspaces: `python -m tests.support.channel_subspace`.

It passes the first folder's readers through random channels. Their mean embedding for a channel
holds what that channel does to any voice, and the subspace is the principal directions of those.
"""

import base64

import numpy as np

from tests.support import corpus
from tests.support.audio import RATE, decode
from tests.support.campplus import campplus_folder
from tests.support.channels import random_channel
from tests.support.speakers import speaker_model, tower_of
from voxfleet_gateway.asr.diarization.embeddings import extract_speech
from voxfleet_gateway.audio.vad import load_vad
from voxfleet_services.families.speaker import SUBSPACES
from voxfleet_services.family import AudioClip

_CHANNELS, _DIMENSIONS = 240, 16


def fit(model, readers):
    tower, length = tower_of(model), round(model.card.window_seconds * RATE)

    def mean_embedding(spans):
        found = tower.encode([AudioClip(span[:length]) for span in spans])
        return np.concatenate([each["embeddings"] for each in found]).mean(axis=0)

    clean, distorted = [], []
    for seed in range(_CHANNELS):
        chance = np.random.default_rng(seed)
        spans = [each[chance.integers(len(each) - length) :][:length] for each in readers]
        clean.append(mean_embedding(spans))
        distorted.append(mean_embedding([random_channel(span, seed) for span in spans]))
    # What all clean voices have in common is no distortion.
    common = np.mean(clean, axis=0) / np.linalg.norm(np.mean(clean, axis=0))
    shifts = distorted - np.outer(distorted @ common, common)
    return np.linalg.svd(shifts, full_matrices=False).Vh[:_DIMENSIONS]


def speech_by_reader():
    session, phrases = load_vad(), {}
    for row in corpus.rows("short"):
        speech = extract_speech(session, decode(row["audio"].read_bytes()))
        phrases.setdefault(row["speaker"], []).append(speech)
    return [np.concatenate(each) for each in phrases.values()]


def main():
    readers = speech_by_reader()
    for model in (speaker_model(), speaker_model(campplus_folder(), "speaker")):
        rows = [np.rint(127 * row / abs(row).max()).astype(np.int8) for row in fit(model, readers)]
        [name] = model.family.files(model.checkpoint, ())
        SUBSPACES[name].write_bytes(b"".join(base64.b64encode(row) + b"\n" for row in rows))


if __name__ == "__main__":
    main()
