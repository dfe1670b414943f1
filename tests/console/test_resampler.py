import numpy as np
import pytest

pytestmark = pytest.mark.console

IN_UNEVEN_BLOCKS = """async ([source, target, samples]) => {
    const { Resampler } = await import("./console/audio/resampler.js");
    const [resampler, output] = [new Resampler(source, target), []];
    for (let at = 0, size = 1; at < samples.length; at += size++) {
        output.push(...resampler.feed(Float32Array.from(samples.slice(at, at + size))));
    }
    return output;
}"""


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate)


def test_a_stream_is_resampled_without_clicks_or_aliases(page, visit):
    visit("speak")
    for source, target in ((48_000, 24_000), (44_100, 24_000), (24_000, 44_100), (16_000, 24_000)):
        too_high = tone(16_000, source) if source > target else 0
        samples = (tone(3000, source) + too_high).tolist()
        output = page.evaluate(IN_UNEVEN_BLOCKS, [source, target, samples])
        expected = tone(3000, target)
        assert len(expected) - 50 < len(output) <= len(expected)
        np.testing.assert_allclose(output[50:], expected[50 : len(output)], atol=0.01)
