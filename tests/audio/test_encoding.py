import errno
import io
import wave

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.encoding import encode_whole
from voxfleet_gateway.audio.encoding import OUTPUT_RATE, StreamEncoder, encoder_delay_s
from voxfleet_gateway.audio.samples import from_frames, resample
from voxfleet_shared.formats import AudioFormat

CONTAINERS = [each for each in AudioFormat if each is not AudioFormat.PCM]
SECOND = (0.5 * np.sin(2 * np.pi * 440 * np.arange(OUTPUT_RATE) / OUTPUT_RATE)).astype(np.float32)
BLOCKS = np.split(SECOND, [0, 1, 700, 9000])
CODEC_PADDING = OUTPUT_RATE // 10


def encode_stream(format, blocks):
    encoder = StreamEncoder(format)
    return b"".join(map(encoder.feed, blocks)) + encoder.finish()


def decode(data):
    resampler = av.AudioResampler("flt", "mono", OUTPUT_RATE)
    with av.open(io.BytesIO(data)) as container:
        frames = [*container.decode(audio=0), None]
    return from_frames(each for frame in frames for each in resampler.resample(frame))


@pytest.mark.parametrize("format", CONTAINERS)
def test_a_live_stream_decodes_to_all_that_was_fed(format):
    samples = decode(encode_stream(format, BLOCKS))
    padding = CODEC_PADDING if format in (AudioFormat.MP3, AudioFormat.AAC) else 0
    assert 0 <= len(samples) - len(SECOND) <= padding
    assert np.abs(np.fft.rfft(samples, OUTPUT_RATE)).argmax() == 440
    assert np.square(samples).sum() == pytest.approx(np.square(SECOND).sum(), rel=0.15)


@pytest.mark.parametrize("format", CONTAINERS)
def test_the_stated_encoder_delay_is_what_a_decoder_plays(format):
    noise = np.random.default_rng(0).normal(0, 0.3, 4000)
    burst, file = np.convolve(noise, np.ones(6) / 6).astype(np.float32), io.BytesIO()
    encode_whole(format, [burst], file)
    for is_stream, data in [(True, encode_stream(format, [burst])), (False, file.getvalue())]:
        delay = np.correlate(np.pad(decode(data), (0, CODEC_PADDING)), burst).argmax()
        assert delay == pytest.approx(encoder_delay_s(format, is_stream) * OUTPUT_RATE, abs=2)


@pytest.mark.parametrize("format", CONTAINERS)
def test_audio_is_sent_as_it_is_fed(format):
    assert len(decode(StreamEncoder(format).feed(SECOND[:12_000]))) >= 12_000 - CODEC_PADDING


@pytest.mark.parametrize(
    ("format", "magic"),
    [(AudioFormat.WAV, b"RIFF"), (AudioFormat.FLAC, b"fLaC"), (AudioFormat.OPUS, b"OpusHead")],
)
def test_there_is_one_header(format, magic):
    assert encode_stream(format, BLOCKS).count(magic) == 1


def test_live_wav_is_pcm_after_a_header_of_unknown_length():
    data, pcm = encode_stream(AudioFormat.WAV, BLOCKS), encode_stream(AudioFormat.PCM, BLOCKS)
    assert data[36:] == b"data\xff\xff\xff\xff" + pcm
    with wave.open(io.BytesIO(data)) as file:
        assert file.getparams()[:3] == (1, 2, OUTPUT_RATE)
        assert file.readframes(10**6) == pcm


@pytest.mark.parametrize("format", [each for each in CONTAINERS if each is not AudioFormat.AAC])
def test_a_whole_file_states_its_true_length(format):
    encode_whole(format, BLOCKS, file := io.BytesIO())
    assert len(decode(file.getvalue())) == len(SECOND)
    with av.open(io.BytesIO(file.getvalue())) as container:
        assert container.duration / av.time_base == pytest.approx(1, abs=0.01)


def test_a_whole_wav_counts_its_samples():
    encode_whole(AudioFormat.WAV, BLOCKS, file := io.BytesIO())
    with wave.open(io.BytesIO(file.getvalue())) as read:
        assert read.getnframes() == len(SECOND)


class SmallDisk(io.RawIOBase):
    def __init__(self, capacity):
        self._capacity, self._file = capacity, io.BytesIO()
        self.seek, self.writable, self.seekable = self._file.seek, lambda: True, lambda: True

    def write(self, data):
        if self._file.tell() + len(data) > self._capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        return self._file.write(data)


@pytest.mark.parametrize("format", AudioFormat)
@pytest.mark.parametrize("buffer_bytes", [1, 1 << 20], ids=["in a write", "in a seek or a flush"])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_full_disk_is_reported_as_one(format, buffer_bytes, share, capfd):
    blocks = [np.random.default_rng(0).uniform(-0.5, 0.5, OUTPUT_RATE).astype("f")] * 6
    encode_whole(format, blocks, whole := io.BytesIO())
    disk = SmallDisk(share * len(whole.getvalue()))
    file = io.BufferedWriter(disk, buffer_bytes)
    with pytest.raises(OSError, match="No space") as caught, file:
        encode_whole(format, blocks, file)
    chain = [caught.value, caught.value.__context__ or caught.value]
    assert [getattr(each, "errno", None) for each in chain] == [errno.ENOSPC] * 2
    assert encode_stream(format, BLOCKS), "the next user of this thread meets no leftover error"
    assert not capfd.readouterr().err


def test_clipping_saturates_and_nan_is_silence():
    samples = np.array([2, -2, np.nan, np.inf, -np.inf, 0.5], np.float32)
    pcm = np.frombuffer(encode_stream(AudioFormat.PCM, [samples]), "<i2")
    assert pcm.tolist() == [32767, -32768, 0, 32767, -32768, 16384]


rates = st.sampled_from([8000, 16_000, 22_050, 24_000, 44_100])


@given(st.integers(0, 3000), rates, rates)
def test_resampling_gives_the_exact_length(length, from_rate, to_rate):
    assert len(resample(SECOND[:length], from_rate, to_rate)) == round(length * to_rate / from_rate)


def test_resampling_does_not_shift_the_sound():
    halved = resample(SECOND, OUTPUT_RATE, OUTPUT_RATE // 2)
    assert np.allclose(halved[50:-50], SECOND[::2][50:-50], atol=1e-3)
