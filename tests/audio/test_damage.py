"""Recordings that are damaged, or far longer than their size suggests."""

import io
import itertools
import struct

import av
import numpy as np
import pytest

from tests.support.audio import RATE, decode, encode, tone
from voxfleet_gateway.audio.container import AudioTrack
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.samples import to_frame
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


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *zip(FORMATS, FORMATS, strict=True),
        *itertools.permutations([*FORMATS[:3], ("ogg", "libopus")], 2),
        (("ogg", "libopus"), ("ogg", "flac")),
    ],
)
def test_concatenated_files_are_read_in_turn(first, second):
    mono = encode(tone(2, 48_000) / 3, *second, 48_000)
    recording = open_recording(encode([tone(2)] * 2, *first) + mono)
    samples = read(recording)
    assert len(samples) / RATE == pytest.approx(4, abs=0.2)
    assert samples[-RATE:].std() == pytest.approx(samples[:RATE].std() / 3, rel=0.1)
    assert recording.damage == []


def test_concatenated_wavs_are_measured_even_without_sizes():
    data = bytearray(encode(tone(1)))
    for at in (4, data.index(b"data") + 4):
        data[at : at + 4] = b"\xff" * 4
    recording = open_recording(bytes(data) * 3 + encode([tone(1)] * 2))
    assert (recording.stated_seconds, recording.channel_count) == (pytest.approx(4), 2)
    assert np.allclose(read(recording), np.tile(tone(1), 4), atol=1e-3)
    with pytest.raises(InvalidRequestError, match="over 10,000 headers"):
        open_recording(bytes(data[:100]) * 10_001)


def test_tags_between_and_after_concatenated_files_are_not_damage():
    picture = np.random.default_rng(0).bytes(2**14)
    tag = b"ID3\3\0\0\0\1\0\0" + picture
    recording = open_recording((tag + encode(tone(2), "mp3", "libmp3lame")) * 2 + tag)
    assert (len(read(recording)), recording.damage) == (4 * RATE, [])


def id3_tag(content):
    return b"ID3\3\0\0" + bytes(len(content) >> shift & 127 for shift in (21, 14, 7, 0)) + content


def ape_tag(content):
    fields = struct.pack("<3I", 2000, len(content) + 32, 1)
    header, footer = (b"APETAGEX" + fields + b"\0\0\0" + flags for flags in (b"\xa0", b"\x80"))
    return header + bytes(8) + content + footer + bytes(8)


def test_a_file_within_metadata_is_not_a_concatenated_one():
    wav, flac, mp3, mp4 = (encode(tone(2), *FORMATS[at]) for at in (0, 1, 2, 5))
    for inner in (encode(tone(1)), encode(tone(1), "mp4", "aac")):
        for plain, data in [
            (wav, wav + ape_tag(inner)),
            (mp3, mp3 + id3_tag(inner) + ape_tag(inner) + b"TAG" + bytes(125)),
            (flac, flac[:42] + b"\2" + len(inner).to_bytes(3) + inner + flac[42:]),
            (mp4, mp4 + (8 + len(inner)).to_bytes(4) + b"free" + inner),
        ]:
            assert np.array_equal(read(recording := open_recording(data)), decode(plain))
            assert recording.damage == []


@pytest.mark.parametrize(
    ("kind", "codec", "size"), [("wav", "pcm_s16le", 78), ("flac", "flac", 42)]
)
def test_a_header_that_is_written_again_at_the_end_is_ignored(kind, codec, size):
    data = encode(tone(2), kind, codec)
    recording = Recording(io.BytesIO(data + data[:size]))
    assert (len(read(recording)), recording.damage) == (2 * RATE, [])


@pytest.mark.parametrize(("kind", "codec"), [("adts", "aac"), ("mp3", "libmp3lame")])
def test_the_tags_within_a_broadcast_do_not_interrupt_it(kind, codec):
    with av.open(io.BytesIO(encode(tone(4), kind, codec))) as file:
        frames = [bytes(packet) for packet in file.demux()]
    segments = [b"".join(frames[at : at + 30]) for at in range(0, len(frames), 30)]
    tag = id3_tag(b"TIT2\0\0\0\5\0\0\0News")
    tagged, plain = decode(tag + tag.join(segments)), decode(b"".join(segments))
    assert len(tagged) == len(plain)
    assert kind == "mp3" or np.array_equal(tagged, plain)  # FFmpeg mutes an MP3 frame after a tag.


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


@pytest.mark.parametrize(("kind", "codec"), FORMATS[:4])
def test_a_truncated_file_is_reported_among_concatenated_ones(kind, codec):
    data = encode(tone(6), kind, codec)
    first, last = (
        open_recording(data[: len(data) // 2] + data),
        open_recording(data + data[: len(data) // 2]),
    )
    assert 8 < len(read(first)) / RATE == len(read(last)) / RATE < 9.1
    assert ["damaged or missing" in each for each in first.damage] == [True]
    assert ["cut short" in each for each in last.damage] == [True]


def test_an_unreadable_second_file_damages_a_recording_but_refuses_a_clip():
    data = encode(tone(3), "mp4", "aac") + encode(tone(3), "mp4", "aac")[:2000]
    recording = open_recording(data)
    assert len(read(recording)) / RATE == pytest.approx(3, abs=0.1)
    assert "3 s" in recording.damage[0]
    with pytest.raises(InvalidRequestError, match="could not be decoded"):
        read(Recording(io.BytesIO(data)))


def test_samples_beyond_the_end_that_a_header_declares_are_reported():
    data = encode(tone(3))
    padded, longer = open_recording(data + bytes(20_000)), open_recording(data + data[100:])
    assert len(read(padded)) == len(read(longer)) == 3 * RATE
    assert (padded.damage, "more follows" in longer.damage[0]) == ([], True)


def test_metadata_after_a_wav_that_understates_its_size_is_not_reported():
    data = encode(tone(2))
    cover = b"LIST" + struct.pack("<I", 20_000) + np.random.default_rng(0).bytes(20_000)
    recording = open_recording(b"RIFF" + struct.pack("<I", 4 * RATE) + data[8:] + cover)
    assert (len(read(recording)), recording.damage) == (2 * RATE, [])


def test_only_a_truncated_video_is_cut_short_when_its_audio_starts_late_and_ends_early():
    output = io.BytesIO()
    with av.open(output, "w", format="matroska") as file:
        video = file.add_stream("mpeg4", rate=5, width=16, height=16)
        audio = file.add_stream("aac", rate=RATE, layout="mono")
        sound = to_frame(tone(4), RATE)
        sound.pts = 8 * RATE
        file.mux(audio.encode(sound) + audio.encode(None))
        for _ in range(75):
            file.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")))
    data = output.getvalue()
    whole, half = open_recording(data), open_recording(data[: len(data) // 2])
    assert np.flatnonzero(abs(read(whole)) > 0.1)[0] / RATE == pytest.approx(8, abs=0.1)
    read(half)
    assert (whole.damage, "cut short" in half.damage[0]) == ([], True)


def test_a_small_file_of_many_hours_is_refused_unread():
    data = encode(tone(0.1), "matroska", starts=range(0, 36_000, 3000))
    with pytest.raises(TooLargeError, match="up to 14400 s"):
        open_recording(data, max_seconds=14_400)


def test_the_limit_holds_when_the_packets_understate_the_length(monkeypatch):
    monkeypatch.setattr(AudioTrack, "measure", lambda *_: 1)
    with pytest.raises(TooLargeError):
        read(open_recording(encode(tone(20)), max_seconds=10))


def test_channels_can_be_read_concurrently():
    channels = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 9 * RATE))
    recording = open_recording(encode(channels))
    left, right = recording.by_channel()
    pairs = list(zip(left.blocks(RATE), right.blocks(RATE), strict=True))
    assert np.allclose(np.concatenate(pairs, axis=1), channels, atol=1e-3)
    assert recording.decoded_seconds == 9
