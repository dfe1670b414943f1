"""Speech on several channels or tracks: bleed, copies, overlap, and the choice of track."""

import functools
import io

import numpy as np
import pytest

from tests.support.audio import RATE, encode, encode_tracks, silence, speak, tone
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.overlap import OverlapDetector
from voxfleet_gateway.audio.tracks import choose_tracks
from voxfleet_gateway.audio.vad import load_vad

vad = functools.cache(load_vad)


def sides(second_starts_s):
    """Two voices, each alone on a channel of the same length."""
    first = speak()
    second = np.r_[
        silence(second_starts_s), speak("Please bring the green folder to my office.", "man")
    ]
    length = max(len(first), len(second)) + RATE
    return [np.pad(each, (0, length - len(each))) for each in (first, second)]


def through(samples, gain_db=0, delay_ms=0, reverb_s=0, seed=0):
    taps = round(reverb_s * RATE)
    tail = np.random.default_rng(seed).normal(size=taps) * np.logspace(0, -3, taps)
    response = np.r_[silence(delay_ms / 1000), 1, tail / (np.linalg.norm(tail) or 1)]
    response *= 10 ** (gain_db / 20) / np.linalg.norm(response)
    size = 1 << (len(samples) + len(response)).bit_length()
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response, size)
    return np.fft.irfft(spectrum)[: len(samples)]


def with_bleed(left, right, *path):
    return left + through(right, *path), right + through(left, *path)


def recording_of(channels):
    return Recording(io.BytesIO(encode(channels)))


def read(source):
    return np.concatenate(list(source.blocks(RATE)))


def error_db(samples, wanted):
    return 10 * np.log10(np.square(samples - wanted).sum() / np.square(wanted).sum() + 1e-12)


@pytest.mark.parametrize("path", [(-26,), (-8, 3), (-18, 250), (-15, 8, 0.4)])
@pytest.mark.parametrize("level", [1, 0.1])
def test_bleed_is_muted_and_even_a_quiet_side_is_kept(path, level):
    left, right = sides(5)
    channels = recording_of(with_bleed(left, level * right, *path)).by_channel()
    first, second = map(read, channels)
    assert not first[round(5.1 * RATE) :].any()
    assert not second[: round(4.5 * RATE)].any()
    assert max(error_db(first, left), error_db(second, level * right)) < -15


def test_bleed_is_muted_across_blocks_when_the_gains_differ():
    left, right = (np.tile(each, 3) for each in sides(5))
    loud, quiet = with_bleed(left, right, -12, 5)
    first, second = map(read, recording_of([loud, quiet / 10]).by_channel())
    assert max(error_db(first, left), error_db(second, right / 10)) < -15


def test_speech_that_overlaps_is_kept_on_both_channels():
    clean = sides(1.5)
    assert np.allclose([*map(read, recording_of(clean).by_channel())], clean, atol=2**-15)
    for channel, wanted in zip(
        recording_of(with_bleed(*clean, -20, 5)).by_channel(), clean, strict=True
    ):
        assert error_db(read(channel), wanted) < -15


@pytest.mark.parametrize("path", [(), (1,), (-4, 20), (-2, 0, 0.3)])
def test_a_copy_of_a_channel_is_muted(path):
    original, copy = recording_of([speak(), through(speak(), *path)]).by_channel()
    assert np.allclose(read(original), speak(), atol=2**-15)
    assert (read(copy).any(), copy.is_duplicate) == (False, True)


async def overlap_in(channels):
    recording, detector = recording_of(channels), OverlapDetector(vad())
    recording.before_downmix = detector.feed
    read(recording)
    return await detector.finish()


async def test_different_speech_at_once_is_found():
    left, right = (np.r_[silence(11), each] for each in sides(1))
    for channels in [(left, right), (left, right / 10), with_bleed(left, right, -26)]:
        assert await overlap_in(channels) == pytest.approx(12, abs=0.5)


async def test_overlap_is_found_among_many_channels():
    left, right = sides(1)
    quiet = np.random.default_rng(0).normal(0, 1e-3, (3, len(left)))
    detector = OverlapDetector(vad())
    detector.feed(np.c_[quiet.T, right / 4, left, left].astype(np.float32))
    assert await detector.finish() == pytest.approx(1, abs=0.5)


async def test_ordinary_stereo_and_turns_are_not_overlap():
    voice, turns = speak(), sides(len(speak()) / RATE - 0.5)
    notes = np.concatenate([tone(0.25, rate)[:3000] for rate in range(8000, 32_000, 700)])
    music = np.resize(notes, len(voice)) / 4
    for channels in [
        (voice, through(voice, -3, 200)),
        [through(voice, 0, 0, 0.8, seed) for seed in (1, 2)],
        (voice + music, voice + music[::-1]),
        (voice, music),
        turns,
        with_bleed(*turns, -20, 5),
    ]:
        assert await overlap_in(channels) is None


def with_tracks(*tracks, **tags):
    return Recording(io.BytesIO(encode_tracks(*tracks, **tags)), salvage=True)


async def test_the_tracks_with_speech_are_chosen_and_other_sound_is_reported():
    async def choice(*tracks, by_channel=False, **tags):
        return await choose_tracks(with_tracks(*tracks, **tags), vad(), by_channel)

    assert await choice(silence(3), speak()) == ([1], [])
    assert await choice(tone(3), speak()) == ([1], [0])
    assert await choice(speak(), speak() / 2) == ([0], [])
    assert await choice(speak(), sum(sides(5))) == ([0], [1])
    assert await choice(*sides(5)) == ([0, 1], [])
    assert await choice(*sides(5), languages=["eng", "ger"]) == ([0], [1])
    assert await choice(*sides(0)) == ([0], [1])
    assert await choice(*sides(0), by_channel=True) == ([0, 1], [])


def test_tracks_are_mixed_or_kept_as_channels():
    left, right = sides(5)
    recording = with_tracks(speak(), right)
    assert error_db(read(recording.with_tracks([0, 1])), (left + right) / 2) < -60
    first, second = map(read, recording.with_tracks([0, 1]).by_channel())
    assert max(error_db(first, left), error_db(second, right)) < -60
