"""Padded to buckets and replayed, Parakeet gives transformers' states and tokens."""

import numpy as np
import pytest

from tests.support.parakeet import (
    RATE,
    decoded_tokens,
    random_parakeet,
    reference_output,
    swelling_noise,
)
from voxfleet_services.families.parakeet import Parakeet
from voxfleet_services.family import AudioClip
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores


def test_states_and_tokens_match(graphs, tmp_path):
    model, checkpoint = random_parakeet(tmp_path, biases=True)
    runtime = Runtime(graphs.device, "float32", cores=Cores(1))
    tower = Parakeet().load_tower(checkpoint, runtime)
    tower.warm_up()
    graphs.replayed.clear()
    clips = [AudioClip(swelling_noise(count)) for count in (RATE // 2, RATE, 7 * RATE + 1)]
    states, tokens = zip(*(reference_output(model, clip.samples) for clip in clips), strict=True)
    encoded = [*tower.encode(clips), *tower.encode(clips[:1])]
    for found, expected in zip(encoded, [*states, states[0]], strict=True):
        np.testing.assert_allclose(found["states"], expected, 0, 1e-4, strict=True)
    assert graphs.replayed
    assert all(tokens)
    pytest.importorskip("py3langid", reason="needs py3langid, to load the decoder")
    assert decoded_tokens(Parakeet().load_asr_decoder(checkpoint, runtime), encoded[:3]) == [
        *tokens
    ]
