"""Speech that is hard to detect reaches the model, and sound without speech does not."""

import numpy as np
import pytest

from tests.support.audio import RATE, silence, speak
from voxfleet_gateway.asr.chunking import VadChunker
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, Vad, VadOptions, load_vad

SESSION = load_vad()


def windows_of(samples):
    chunker, samples = VadChunker(30, VadOptions()), samples.astype(np.float32)
    return chunker.feed(samples, Vad(SESSION).probabilities(samples)) + chunker.finish()


def at_level(samples, decibels):
    return samples / samples.std() * 10 ** (decibels / 20)


def share_detected(windows, start, length):
    speech = [span for window in windows for span in window.speech]
    first, last = start / RATE, (start + length) / RATE
    return sum(max(0, min(b, last) - max(a, first)) for a, b in speech) / (last - first)


def chords(length):
    time = np.arange(length) / RATE
    root = np.array([220, 175, 262, 196])[time.astype(int) % 4]
    notes = [(ratio * n, 1 / n) for ratio in (1, 1.26, 1.5) for n in (1, 2, 3, 4)]
    return sum(level * np.sin(2 * np.pi * root * ratio * time) for ratio, level in notes)


def hiss(length):
    return np.random.default_rng(0).standard_normal(length)


def test_speech_under_louder_music_is_found():
    speech = np.concatenate([silence(3), at_level(speak(), -32), silence(2)])
    windows = windows_of(speech + at_level(chords(len(speech)), -20))
    assert share_detected(windows, 3 * RATE, len(speak())) > 0.75


@pytest.mark.parametrize("sound", [chords, hiss])
@pytest.mark.parametrize("decibels", [-20, -70])
def test_music_or_noise_alone_is_not_speech(sound, decibels):
    assert not windows_of(at_level(sound(8 * RATE), decibels))


@pytest.mark.parametrize("difference", [25, 50])
@pytest.mark.parametrize("quiet_turn", [0, 1])
def test_a_far_quieter_speaker_is_found_and_amplified(difference, quiet_turn):
    length, levels = len(speak()), [-20, -20]
    levels[quiet_turn] -= difference
    call = np.concatenate([at_level(speak(), level) for level in levels])
    [window] = windows_of(call + at_level(hiss(len(call)), -40 - difference))
    assert share_detected([window], quiet_turn * length, length) > 0.85
    first, second = np.split(window.normalised_samples(), [length])
    assert abs(20 * np.log10(first.std() / second.std())) < 12


def test_evenly_loud_speech_reaches_the_model_unchanged():
    [window] = windows_of(np.concatenate([speak(), silence(1), speak() / 2]))
    assert len(window.samples) > 2 * len(speak()) - FRAME_SAMPLES
    assert np.array_equal(window.normalised_samples(), window.samples)
