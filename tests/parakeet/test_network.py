"""In float32, our Parakeet gives what transformers' does."""

import json

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from transformers import ParakeetForTDT

from tests.support.audio import decode
from tests.support.needs import recordings
from tests.support.parakeet import (
    HOP,
    RATE,
    decoded_tokens,
    random_parakeet,
    reference_output,
    swelling_noise,
)
from voxfleet_services.families.parakeet import Parakeet
from voxfleet_services.family import AudioClip
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.errors import SetupError, TaskFailedError

FLOAT32 = Runtime(dtype="float32", cores=Cores(1))
SHORTEST = 16 * HOP
"""A clip with fewer samples is padded to this."""


def load(checkpoint):
    family = Parakeet()
    return family.load_tower(checkpoint, FLOAT32), family.load_asr_decoder(checkpoint, FLOAT32)


@pytest.mark.parametrize("biases", [False, True])
def test_states_and_tokens_match_alone_and_in_a_padded_batch(tmp_path, biases):
    model, checkpoint = random_parakeet(tmp_path, biases)
    tower, decoder = load(checkpoint)
    lengths = SHORTEST, SHORTEST + 161, 8000, 8959, 12_800, 30 * RATE
    clips = [AudioClip(swelling_noise(count)) for count in lengths]
    states, tokens = zip(*(reference_output(model, clip.samples) for clip in clips), strict=True)
    assert len(set(tokens[-1])) > 3
    together, alone = tower.encode(clips), [tower.encode([clip])[0] for clip in clips]
    for found, expected in zip(together + alone, states * 2, strict=True):
        np.testing.assert_allclose(found["states"], expected, 0, 1e-4, strict=True)
    assert decoded_tokens(decoder, together) == list(tokens)
    assert [decoded_tokens(decoder, [each])[0] for each in alone] == list(tokens)


@pytest.mark.parametrize(("own_hops", "added_hops"), [(0, 24), (3, 24), (10, 0)])
def test_speech_that_is_cut_off_is_followed_by_silence(tmp_path, own_hops, added_hops):
    tower, _ = load(random_parakeet(tmp_path)[1])
    samples, spans = swelling_noise(RATE + own_hops * HOP), np.array([(0, RATE)])
    [found] = tower.encode([AudioClip(samples, spans=spans)])
    [expected] = tower.encode([AudioClip(np.pad(samples, (0, added_hops * HOP)))])
    np.testing.assert_array_equal(found["states"], expected["states"])


def test_a_few_samples_give_finite_states(tmp_path):
    """transformers divides by zero here."""
    tower, decoder = load(random_parakeet(tmp_path)[1])
    encoded = tower.encode([AudioClip(swelling_noise(count)) for count in (1, 5, HOP, 2 * HOP)])
    assert all(np.isfinite(each["states"]).all() for each in encoded)
    assert len(decoded_tokens(decoder, encoded)) == 4


@pytest.mark.accuracy
def test_the_published_weights_give_the_same_tokens():
    config = ModelConfig(source=["nvidia/parakeet-tdt-0.6b-v3"])
    checkpoint = locate(config, Settings().cache_dir).checkpoint
    german = next(row for row in recordings("multilingual") if row["language"] == "de")
    clips = [decode(row["audio"].read_bytes()) for row in (recordings("short")[0], german)]
    model = ParakeetForTDT.from_pretrained(checkpoint.folder)
    tower, decoder = load(checkpoint)
    found = decoded_tokens(decoder, tower.encode([*map(AudioClip, clips)]))
    assert found == [reference_output(model, clip)[1] for clip in clips]
    assert all(found)


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    config["encoder_config"] |= changes
    (folder / "config.json").write_text(json.dumps(config))


def change_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda it: (it / "tokenizer.json").unlink(), "not a whole parakeet checkpoint"),
        (lambda it: (it / "tokenizer.json").write_text("{"), "cannot read the tokenizer"),
        (lambda it: (it / "model.safetensors").write_text("cut"), "cannot read model.safetensors"),
        (lambda it: change_config(it, subsampling_factor=4), "config.json.*subsampling_factor"),
        (lambda it: change_config(it, hidden_size=64), "has shape .* config.json implies"),
        (lambda it: change_config(it, attention_bias=True), r"lacks the tensor .*\.bias"),
        (lambda it: (it / "config.json").write_text('{"model_type": "parakeet_ctc"}'), "supported"),
    ],
)
def test_a_bad_checkpoint_is_refused_with_its_cause(tmp_path, damage, message):
    random_parakeet(tmp_path)
    damage(tmp_path)
    with pytest.raises(SetupError, match=message):
        load(locate(ModelConfig(source=[str(tmp_path)]), tmp_path / "cache").checkpoint)


def test_weights_that_give_no_numbers_fail_the_task(tmp_path):
    _, checkpoint = random_parakeet(tmp_path)
    change_weights(tmp_path, lambda weights: {k: v * np.nan for k, v in weights.items()})
    tower, decoder = load(checkpoint)
    with pytest.raises(TaskFailedError, match="not finite"):
        decoded_tokens(decoder, tower.encode([AudioClip(swelling_noise(RATE))]))
