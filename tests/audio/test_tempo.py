import numpy as np
import pytest

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.tempo import TimeStretcher

SPEEDS = [0.25, 0.4, 0.9, 1.1, 2, 3, 4]


def tone(seconds, hertz):
    times = np.arange(round(seconds * OUTPUT_RATE)) / OUTPUT_RATE
    return (0.5 * np.sin(2 * np.pi * hertz * times)).astype(np.float32)


def stretch(samples, speed, block=10**6):
    tempo = TimeStretcher(speed)
    blocks = [tempo.feed(samples[at : at + block]) for at in range(0, len(samples), block)]
    return np.concatenate([*blocks, tempo.finish()])


def pitch(samples):
    return np.abs(np.fft.rfft(samples, OUTPUT_RATE)).argmax()


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("block", [333, 10**6])
def test_the_length_changes_and_the_pitch_does_not(speed, block):
    output = stretch(tone(0.5, 220), speed, block)
    assert len(output) == pytest.approx(0.5 * OUTPUT_RATE / speed, rel=0.025)
    assert pitch(output) == pytest.approx(220, abs=3)


@pytest.mark.parametrize("speed", SPEEDS)
def test_the_ending_is_kept(speed):
    output = stretch(np.concatenate([tone(0.5, 220), tone(0.1, 1500)]), speed)
    assert pitch(output[-round(0.1 * OUTPUT_RATE / speed) :]) == pytest.approx(1500, abs=30)


@pytest.mark.parametrize("speed", SPEEDS)
def test_little_is_buffered(speed):
    assert len(TimeStretcher(speed).feed(tone(2, 220))) * speed > 1.7 * OUTPUT_RATE


def test_normal_speed_changes_nothing():
    assert np.array_equal(stretch(tone(0.1, 220), 1, 500), tone(0.1, 220))


def test_nothing_in_is_nothing_out():
    tempo = TimeStretcher(0.5)
    assert len(tempo.feed(tone(0, 220))) == len(tempo.finish()) == 0
