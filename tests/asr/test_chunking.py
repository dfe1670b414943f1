import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_gateway.asr.chunking import ContiguousChunker, UnfilteredChunker, VadChunker
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, VadOptions


def cut(runs, block=320, chunking=None):
    """`runs` are lengths in frames, silence and speech by turns. Each sample holds its frame."""
    speech = np.repeat(np.arange(len(runs)) % 2, runs).astype(np.float32)
    samples = np.arange(len(speech), dtype=np.float32).repeat(FRAME_SAMPLES)
    chunker, windows = VadChunker(30, chunking or VadOptions()), []
    for at in range(0, len(speech), block):
        part = samples[at * FRAME_SAMPLES : (at + block) * FRAME_SAMPLES]
        windows += chunker.feed(part, speech[at : at + block])
    return speech, windows + chunker.finish()


def frames_of(windows):
    return [int(frame) for window in windows for frame in window.samples[::FRAME_SAMPLES]]


lengths = st.one_of(st.integers(4, 40), st.integers(4, 1500))
chunkings = st.builds(VadOptions, st.floats(0.1, 1), st.integers(0, 5000), st.integers(0, 30_000))


@given(st.lists(lengths, max_size=16), st.integers(50, 900), chunkings)
def test_all_speech_is_in_exactly_one_window_at_its_true_time(runs, block, chunking):
    speech, windows = cut(np.array(runs, int), block, chunking)
    covered = frames_of(windows)
    assert covered == sorted(set(covered))
    assert set(np.flatnonzero(speech)) <= set(covered)
    for window in windows:
        assert window.samples[0] == window.first_frame
        assert window.seconds <= 30
        assert window.phrases
        if halves := window.halves():
            assert frames_of(halves) == frames_of([window])


@given(st.lists(st.tuples(st.integers(5, 200), st.integers(4, 800)), max_size=12))
def test_cuts_fall_in_pauses(pairs):
    speech, windows = cut(np.array([*itertools.chain(*pairs), 5], int))
    assert not any(speech[frames_of([window])[-1] + 1 :][:1].any() for window in windows[:-1])


def test_the_longest_pause_is_preferred():
    _, windows = cut([0, 600, 25, 250, 6, 400])
    assert windows[0].phrases == ((0, 600),)


def test_long_silence_is_never_sent():
    _, windows = cut([5000, 100, 5000, 100, 5000])
    assert [round(window.seconds) for window in windows] == [5, 5]


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(5, 900)), max_size=6))
def test_contiguous_windows_keep_all_speech_and_a_recording_that_fits_is_not_cut(runs):
    speech = np.float32([p for gap, talk in runs for p in [0] * gap + [1] * talk] + [0] * 40)
    samples = np.ones(len(speech) * FRAME_SAMPLES, np.float32)
    chunker = ContiguousChunker(20, VadOptions())
    windows = [*chunker.feed(samples, speech), *chunker.finish()]
    coverage = np.zeros(len(speech))
    for window in windows:
        assert 0 < window.seconds <= 20
        coverage[window.first_frame :][: len(window.samples) // FRAME_SAMPLES] += 1
    assert coverage.max() <= 1
    assert (speech > coverage).sum() <= 2 * len(windows)  # A cut can leave too little to count.
    if runs and len(speech) <= 625:
        assert [len(window.samples) for window in windows] == [len(samples)]


def test_unfiltered_windows_hold_all_the_sound_and_still_know_its_pauses():
    speech = np.repeat([0, 1, 0], [2000, 100, 2000]).astype(np.float32)
    samples = np.arange(1, len(speech) + 1, dtype=np.float32).repeat(FRAME_SAMPLES)
    chunker = UnfilteredChunker(30, VadOptions())
    windows = chunker.feed(samples, speech) + chunker.finish()
    assert frames_of(windows) == list(range(1, len(speech) + 1))
    spans = [(it.first_frame + a, it.first_frame + b) for it in windows for a, b in it.phrases]
    assert (2000, 2100) in spans
    assert len(spans) == len(windows)
