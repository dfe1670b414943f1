import contextlib
import io
import select
import socket

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.audio import RATE, decode, encode, tone
from voxfleet_gateway.audio import container
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.samples import normalise_gain
from voxfleet_shared.errors import InvalidRequestError

CONTAINERS = [
    ("wav", "pcm_u8", 8000),
    ("wav", "pcm_f64le", 44_100),
    ("flac", "flac", 96_000),
    ("mp3", "libmp3lame", 22_050),
    ("ogg", "libopus", 48_000),
    ("webm", "libopus", 48_000),
    ("matroska", "ac3", 48_000),
    ("mp4", "aac", 44_100),
    ("mpeg", "mp2", 44_100),
    ("mpegts", "aac", 48_000),
    ("mov", "alac", 16_000),
    ("caf", "pcm_s16be", 16_000),
    ("au", "pcm_mulaw", 8000),
]


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)


@pytest.mark.parametrize(("kind", "codec", "rate"), CONTAINERS)
def test_a_container_is_probed_by_its_content(kind, codec, rate):
    samples = decode(encode(tone(5, rate), kind, codec, rate), "misleading.gsm")
    assert len(samples) / RATE == pytest.approx(5, abs=0.06)
    assert pitch(samples) == pytest.approx(440, abs=1)


def test_a_headerless_file_is_identified_by_its_extension():
    samples = decode(encode(tone(2, 8000), "mulaw", "pcm_mulaw", 8000), "call.ULAW")
    assert (len(samples), pitch(samples)) == (2 * RATE, 440)


def test_a_headerless_file_may_resemble_a_text_format():
    assert len(decode(b"[00:01.00]" + b"\xff" * 7990, "call.ulaw")) == RATE


def test_concatenated_files_may_change_rate_and_channels():
    first = encode(tone(2, 44_100), "adts", "aac", 44_100)
    second = encode(np.stack([tone(2, 22_050)] * 2), "adts", "aac", 22_050)
    samples = decode(first + second)
    assert len(samples) / RATE == pytest.approx(4, abs=0.2)
    assert pitch(samples[:RATE]) == pitch(samples[-RATE:]) == 440


def test_a_gap_in_the_timestamps_becomes_silence():
    samples = decode(encode(tone(1), "matroska", starts=(0, 5)))
    assert len(samples) / RATE == pytest.approx(6, abs=0.01)
    assert not samples[RATE + 100 : 5 * RATE - 100].any()


def test_channels_in_opposite_phase_do_not_cancel():
    assert np.abs(decode(encode(np.stack([tone(1), -tone(1)])))).max() == pytest.approx(0.3, 0.01)


def test_samples_that_are_not_numbers_become_silence():
    broken = tone(1)
    broken[[10, 20]] = np.nan, np.inf
    assert np.abs(decode(encode(broken, codec="pcm_f32le"))).max() == pytest.approx(0.3, 0.01)


def test_only_extreme_levels_are_changed():
    assert np.array_equal(normalise_gain(tone(5)), tone(5))
    quiet_with_a_click = np.concatenate([tone(5) / 100, np.ones(10, "f")])
    assert normalise_gain(quiet_with_a_click)[:RATE].std() == pytest.approx(0.03, 0.05)
    assert normalise_gain(tone(5) * 32_768).max() < 1


def playlists_of(target):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\n{target}\n#EXT-X-ENDLIST\n"
    return {
        "list.m3u8": playlist,
        "list.ffconcat": f"ffconcat version 1.0\nfile {target}\n",
        "list.mp3": f"ffconcat version 1.0\nfile {target}\n",
        "list.pls": f"[playlist]\nFile1={target}\n",
    }


@pytest.mark.parametrize("lifted", [None, "format_whitelist", "protocol_whitelist"])
def test_either_whitelist_keeps_an_upload_from_opening_a_file_or_url(tmp_path, monkeypatch, lifted):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.mp3").write_bytes(encode(tone(1), "mp3", "libmp3lame"))
    with av.open(io.BytesIO(playlists_of("private.mp3")["list.mp3"].encode())) as unconfined:
        assert next(unconfined.decode(audio=0)).samples
    if lifted:
        monkeypatch.delitem(container._WHITELISTS, lifted)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/private.mp3"
        for target in ("private.mp3", tmp_path / "private.mp3", url):
            for name, content in playlists_of(target).items():
                with pytest.raises(InvalidRequestError):
                    decode(content.encode(), name)
        assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.parametrize(("kind", "codec", "rate"), CONTAINERS[::2])
@given(damage=st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255))), keep=st.floats(0, 1))
def test_a_damaged_file_decodes_or_is_refused(kind, codec, rate, damage, keep):
    data = bytearray(encode(tone(0.3, rate), kind, codec, rate))
    for position, value in damage:
        data[position % len(data)] = value
    with contextlib.suppress(InvalidRequestError):
        assert np.isfinite(decode(bytes(data[: round(len(data) * keep)]))).all()


class FailingFile(io.BytesIO):
    def __init__(self, data, good_reads, error):
        super().__init__(data)
        self.reads_left, self.error = good_reads, error

    def read(self, count):
        self.reads_left -= 1
        if self.reads_left < 0:
            raise self.error("The file is gone.")
        return super().read(count)


@pytest.mark.parametrize("error", [OSError, ValueError])
@pytest.mark.parametrize(("kind", "codec", "rate"), CONTAINERS)
def test_a_failed_read_is_raised_once_and_never_passes_for_the_end(kind, codec, rate, error, capfd):
    data = encode(tone(6, rate), kind, codec, rate)
    whole = FailingFile(data, 1000, error)
    list(Recording(whole, salvage=True).blocks(RATE))
    for good_reads in range(min(1000 - whole.reads_left, 8)):
        with pytest.raises(error, match="The file is gone"):
            list(Recording(FailingFile(data, good_reads, error), salvage=True).blocks(RATE))
    assert not capfd.readouterr().err
