"""Simulates what a room, a microphone, a telephone line or a codec does to speech."""

import numpy as np

from tests.support.audio import RATE, decode, encode

_CODECS = [
    # The container, the codec, its sample rate, and its bit rates.
    ("wav", "pcm_mulaw", 8000, [64_000]),
    ("wav", "pcm_alaw", 16_000, [128_000]),
    ("wav", "g726", 8000, [16_000, 32_000]),
    ("wav", "g722", 16_000, [64_000]),
    ("ogg", "libopus", 8000, [6000, 12_000]),
    ("ogg", "libopus", 48_000, [6000, 9000, 16_000, 24_000]),
    ("mp3", "libmp3lame", 16_000, [8000, 16_000, 24_000]),
    ("adts", "aac", 16_000, [12_000, 24_000]),
]


def over_the_phone(samples):
    """Only a telephone's band, with a line's noise."""
    return band_pass(add_noise(samples, snr_db=30, slope=0), 300, 3400)


def random_channel(samples, seed):
    """The seed picks the channel, so it can be the same for different speech."""
    chance = np.random.default_rng(seed)
    if chance.random() < 0.3:
        samples = reverberate(samples, seconds=chance.uniform(0.2, 0.7))
    if chance.random() < 0.5:
        samples = add_noise(samples, chance.uniform(5, 35), slope=chance.uniform(0, 1.5))
    low, high = chance.choice([0, 0, 150, 300, 400]), chance.choice([3400, 3900, 5500, 8000])
    samples = band_pass(samples, low, high)
    if chance.random() < 0.15:
        samples = reverberate(samples, seconds=chance.uniform(0.2, 0.7))
    if high < RATE / 4 and chance.random() < 0.2:
        samples = upsample_linearly(samples[::2])
    if chance.random() < 0.25:
        samples = add_noise(samples, chance.uniform(15, 40), slope=chance.uniform(0, 1.5))
    peak = np.quantile(np.abs(samples), chance.choice([0.99, 1, 1, 1, 1]))
    samples = (0.7 * samples / peak).clip(-0.7, 0.7).astype(np.float32)
    if chance.random() < 0.6:
        *codec, rate, bit_rates = _CODECS[chance.integers(len(_CODECS))]
        bit_rate = int(chance.choice(bit_rates))
        samples = decode(encode(samples, *codec, output_rate=rate, bit_rate=bit_rate))
    return samples


def band_pass(samples, low_hz, high_hz):
    return _filter(samples, lambda hz: (low_hz <= hz) & (hz < high_hz))


def add_noise(samples, snr_db, slope):
    """A `slope` of 0 is white noise, and 1 is pink."""
    white = np.random.default_rng(len(samples)).normal(size=len(samples))
    noise = _filter(white, lambda hz: (hz + 100) ** (-slope / 2))
    return samples + noise * (samples.std() / noise.std() * 10 ** (-snr_db / 20))


def reverberate(samples, seconds):
    """The echo falls by 60 dB in so many `seconds`."""
    length = round(seconds * RATE)
    response = np.random.default_rng(length).normal(0, 0.04, length) * np.logspace(0, -3, length)
    response[0] = 1
    size = len(samples) + length
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)
    return wet[: len(samples)].astype(np.float32)


def upsample_linearly(samples):
    """To twice the rate, as a simple resampler does. It mirrors the speech into the new band."""
    times = np.arange(len(samples))
    return np.interp(np.arange(2 * len(samples)) / 2, times, samples).astype(np.float32)


def _filter(samples, gain_at):
    gains = gain_at(np.fft.rfftfreq(len(samples), 1 / RATE))
    return np.fft.irfft(np.fft.rfft(samples) * gains, len(samples)).astype(np.float32)
