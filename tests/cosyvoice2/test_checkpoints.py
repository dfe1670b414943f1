"""What is read from a checkpoint, and what is said about one that cannot be used."""

import re
from pathlib import Path

import pytest
import torch

from tests.cosyvoice2 import model
from voxfleet_services.families.cosyvoice2 import hyperyaml
from voxfleet_services.families.cosyvoice2.config import CosyVoice2Config, with_weights
from voxfleet_services.families.cosyvoice2.synthesis import load_flow, load_hift
from voxfleet_shared.errors import SetupError

each_tensor = pytest.mark.parametrize(
    ("file", "name"),
    [
        ("flow.pt", "decoder.estimator.mid_blocks.1.1.0.attn1.to_q.weight"),
        ("hift.pt", "ups.1.parametrizations.weight.original0"),
    ],
)


@pytest.fixture
def checkpoint(tmp_path):
    return model.copy(tmp_path)


def load(checkpoint, file):
    config = CosyVoice2Config.read(checkpoint)
    if file == "flow.pt":
        return load_flow(config.flow, checkpoint, model.runtime())
    return load_hift(config.hift, checkpoint, model.runtime())


def rewrite_settings(checkpoint, old, new):
    path = checkpoint.folder / "cosyvoice2.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_references_and_their_products_are_resolved():
    config = model.config()
    assert config.llm.llm_input_size == 128
    assert config.flow.decoder.estimator.static_chunk_size == 50
    assert config.feat_extractor.fmax == 8000


def test_a_number_that_yaml_takes_for_text_is_a_number(checkpoint):
    rewrite_settings(checkpoint, "nsf_sigma: 0.003", "nsf_sigma: 1e-06")
    assert CosyVoice2Config.read(checkpoint).hift.nsf_sigma == 1e-6


def test_tags_are_data_and_are_never_run(tmp_path):
    folder = str(tmp_path / "made")
    assert hyperyaml.parse(f"a: !apply:os.mkdir ['{folder}']".encode()) == {"a": [folder]}
    with pytest.raises(ValueError, match="python/object"):
        hyperyaml.parse(f"a: !!python/object/apply:os.mkdir ['{folder}']".encode())
    assert not Path(folder).exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mix_ratio: [5, 15]", "mix_ratio: [5, 15", r"line \d+"),
        ("chunk_size: 25\n", "", "missing key 'chunk_size'"),
        ("chunk_size: 25\n", "chunk_size: !ref <chunk_size>\n", "refers to itself"),
        ("<chunk_size> * ", "<chunk_size> + ", r"estimator\.static_chunk_size"),
        ("top_k: 25", "", r"llm\.sampling: missing required key 'top_k'"),
        ("top_p: 0.8", "top_p: 8", r"llm\.sampling\.top_p"),
        ("sample_rate: 24000", "sample_rate: 22050", "sample_rate.*24000"),
        ("use_cnn_module: False", "use_cnn_module: True", r"flow\.encoder\.use_cnn_module"),
        ("channels: [48]", "channels: [48, 48]", r"estimator\.channels"),
        ("'cosine'", "'linear'", "t_scheduler"),
        ("[8, 5, 3]", "[8, 8]", "hift: upsample_rates"),
        ("[16, 11, 7]", "[16, 11]", "hift: upsample_kernel_sizes"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(checkpoint, old, new, message):
    rewrite_settings(checkpoint, old, new)
    with pytest.raises(SetupError, match=rf"^cannot .*cosyvoice2\.yaml.*{message}.*\Z"):
        CosyVoice2Config.read(checkpoint)


@pytest.mark.parametrize("name", ["cosyvoice2.yaml", "flow.pt", "hift.pt"])
def test_an_empty_or_missing_file_is_named(checkpoint, name):
    path = checkpoint.folder / name
    for corrupt in (lambda: path.write_bytes(b""), path.unlink):
        corrupt()
        with pytest.raises(SetupError, match=name):
            load(checkpoint, name)


@each_tensor
def test_a_missing_tensor_is_named(checkpoint, file, name):
    model.rewrite_tensors(
        checkpoint.folder / file, lambda found: {key: found[key] for key in found.keys() - {name}}
    )
    with pytest.raises(SetupError, match=f"lacks the tensor {re.escape(name)}"):
        load(checkpoint, file)


@each_tensor
def test_a_misshapen_tensor_is_named(checkpoint, file, name):
    model.rewrite_tensors(checkpoint.folder / file, lambda found: found | {name: found[name][1:]})
    with pytest.raises(SetupError, match=f"{re.escape(name)} .* cosyvoice2.yaml implies"):
        load(checkpoint, file)


def test_a_pickle_of_anything_but_plain_data_is_refused(checkpoint):
    model.rewrite_tensors(checkpoint.folder / "flow.pt", lambda found: found | {"log": Path()})
    with pytest.raises(SetupError, match=r"cannot read flow\.pt"):
        load(checkpoint, "flow.pt")


def test_a_vocoder_saved_during_training_is_loaded(checkpoint):
    extras = {"discriminator.mpd.weight": torch.zeros(3), "epoch": 4}
    model.rewrite_tensors(
        checkpoint.folder / "hift.pt",
        lambda found: {f"generator.{key}": it for key, it in found.items()} | extras,
    )
    tuned, released = load(checkpoint, "hift.pt").state_dict(), model.hift().state_dict()
    assert all(torch.equal(tuned[name], released[name]) for name in released)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("cosyvoice2.yaml", True), ("flow.pt", True), ("hift.pt", True), ("llm.pt", False)],
)
def test_the_digest_covers_the_settings_and_the_named_weights(checkpoint, name, counts):
    before = with_weights(checkpoint, "flow.pt", "hift.pt").digest
    (checkpoint.folder / name).write_bytes(b"other")
    assert (with_weights(checkpoint, "flow.pt", "hift.pt").digest != before) == counts
