"""Recordings that are damaged, or far longer than their size suggests."""

import io

import numpy as np
import pytest

from tests.support.audio import RATE, encode, tone
from voxfleet_gateway.audio.container import AudioTrack
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_shared.errors import InvalidRequestError, TooLargeError

FORMATS = [
    ("wav", "pcm_s16le"),
    ("flac", "flac"),
    ("mp3", "libmp3lame"),
    ("webm", "libopus"),
    ("ogg", "libopus"),
    ("mp4", "aac"),
    ("adts", "aac"),
]


def open_recording(data, max_seconds=100):
    return Recording(io.BytesIO(data), salvage=True, max_seconds=max_seconds)


def read(source):
    return np.concatenate(list(source.blocks(RATE)))


@pytest.mark.parametrize(("kind", "codec"), FORMATS)
def test_an_intact_file_is_measured_and_has_no_damage(kind, codec):
    recording = open_recording(encode(tone(5), kind, codec), max_seconds=5)
    assert recording.stated_seconds == pytest.approx(5, abs=0.2)
    read(recording)
    assert recording.damage == []


def test_concatenated_files_are_not_damaged():
    recording = open_recording(encode(tone(3), "mp3", "libmp3lame") * 2)
    assert len(read(recording)) / RATE == pytest.approx(6, abs=0.3)
    assert recording.damage == []


@pytest.mark.parametrize(("kind", "codec"), FORMATS[:4])
def test_a_truncated_file_gives_its_beginning(kind, codec):
    data = encode(tone(20), kind, codec)
    recording = open_recording(data[: len(data) // 2])
    assert 8 < len(read(recording)) / RATE < 11
    assert "cut short" in recording.damage[-1]


@pytest.mark.parametrize(("kind", "codec"), FORMATS[1:])
def test_reading_goes_on_past_damage(kind, codec):
    data = bytearray(encode(tone(20), kind, codec))
    tenth = len(data) // 10
    data[4 * tenth : 5 * tenth] = np.random.default_rng(0).bytes(tenth)
    recording = open_recording(bytes(data))
    samples = read(recording)
    assert len(samples) / RATE > 17
    assert samples[-2 * RATE : -RATE].std() == pytest.approx(tone(1).std(), rel=0.1)
    assert "damaged or missing at" in recording.damage[0]


def test_an_unsupported_codec_change_ends_a_recording_but_refuses_a_clip():
    data = encode(tone(3), "ogg", "libopus") + encode(tone(3), "ogg", "flac")
    recording = open_recording(data)
    assert len(read(recording)) / RATE == pytest.approx(3, abs=0.1)
    assert "3 s" in recording.damage[0]
    with pytest.raises(InvalidRequestError, match="cannot be read after 3 s"):
        read(Recording(io.BytesIO(data)))


def test_a_small_file_of_many_hours_is_refused_unread():
    data = encode(tone(0.1), "matroska", starts=range(0, 36_000, 3000))
    with pytest.raises(TooLargeError, match="up to 14400 s"):
        open_recording(data, max_seconds=14_400)


def test_the_limit_holds_when_the_packets_understate_the_length(monkeypatch):
    monkeypatch.setattr(AudioTrack, "measure", lambda *_: 1)
    with pytest.raises(TooLargeError):
        read(open_recording(encode(tone(20)), max_seconds=10))


def test_channels_can_be_read_concurrently():
    recording = open_recording(encode(np.stack([tone(9), tone(9) / 3])))
    left, right = recording.by_channel()
    pairs = list(zip(left.blocks(RATE), right.blocks(RATE), strict=True))
    assert np.allclose(np.concatenate(pairs, axis=1), [tone(9), tone(9) / 3], atol=1e-3)
    assert recording.decoded_seconds == 9
