"""Padded to buckets and replayed, the networks still give upstream's values."""

import numpy as np
import pytest
import torch

from benchmarks.gpu.sizes import WHISPER_TURBO, tiny_config
from benchmarks.gpu.weights import RandomCheckpoint
from tests.cosyvoice2 import model as cosyvoice2
from tests.towers.models import each_model, embeddings
from voxfleet_services.families.cosyvoice2 import flow
from voxfleet_services.families.cosyvoice2.synthesis import Synthesiser, load_flow
from voxfleet_services.families.whisper.tower import WhisperTower
from voxfleet_services.family import AudioClip
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores


@each_model
def test_a_tower_matches_alone_and_batched(model, graphs):
    pytest.importorskip("av", reason="needs av, to read the reference recordings")
    tower = model.load(device=graphs.device, dtype="float32")
    tower.warm_up()
    assert 0 < len(graphs.captured) <= 64
    clips = model.clips()
    shortest = sorted(clips, key=lambda name: len(clips[name].samples))
    for names in [*([name] for name in shortest[::4]), shortest[:2], shortest[:5], shortest[-1:]]:
        for name, rows in zip(names, embeddings(tower, map(clips.get, names)), strict=True):
            np.testing.assert_allclose(rows, model.expected(name), 0, 1e-4, False, strict=True)
    assert len(set(graphs.replayed)) > 1


def test_whisper_gives_what_it_does_eagerly(graphs, tmp_path):
    runtime = Runtime(graphs.device, "float32", cores=Cores(1))
    tower = WhisperTower(RandomCheckpoint.of(tiny_config(WHISPER_TURBO), tmp_path), runtime)
    clips = [
        AudioClip(np.sin(np.arange(9000, dtype=np.float32) * rate), exact=True) for rate in (1, 2)
    ]
    eager = tower.encode(clips)
    tower.warm_up()
    graphs.replayed.clear()
    replayed = tower.encode(clips)
    for found, expected in zip(replayed, eager, strict=True):
        np.testing.assert_allclose(found["states"], expected["states"], atol=1e-4)
    assert graphs.replayed == [(2, 100, 32)]


@pytest.fixture
def synthesiser(graphs, monkeypatch):
    monkeypatch.setattr(flow, "_BUCKET_REQUESTS", (1, 4))
    monkeypatch.setattr(flow, "_BUCKET_FRAMES", range(64, 320 + 1, 64))
    runtime = cosyvoice2.runtime(device=graphs.device)
    made = Synthesiser(cosyvoice2.checkpoint(), runtime, cosyvoice2.table_noise)
    made._flow.capture(runtime, batch_size=4)
    return made


@pytest.mark.parametrize(("together", "rows"), [(1, [2] * 4), (3, [8, 2]), (4, [8])])
@torch.inference_mode()
def test_the_flow_matches(synthesiser, graphs, together, rows):
    names, inputs = zip(*cosyvoice2.flow_inputs(graphs.device).items(), strict=True)
    batches = [inputs[at : at + together] for at in range(0, 4, together)]
    mels = [mel for batch in batches for mel in synthesiser._flow(batch)]
    for name, mel in zip(names, mels, strict=True):
        cosyvoice2.assert_matches(mel.T.cpu(), name, "flow")
    assert [shape[0] for shape in graphs.replayed] == np.repeat(rows, 10).tolist()
    assert graphs.replayed[0][1] > max(each.frames for each in batches[0])


@pytest.mark.parametrize(("batch_size", "count"), [(1, 32), (5, 72), (8, 75), (100, 75)])
def test_a_batch_takes_no_larger_graph_than_the_longest_lone_request(
    monkeypatch, batch_size, count
):
    sizes = {}
    monkeypatch.setattr(flow.GraphedForward, "capture", lambda *given: sizes.update(given[-1]))
    runtime = cosyvoice2.runtime()
    load_flow(cosyvoice2.config().flow, cosyvoice2.checkpoint(), runtime).capture(
        runtime, batch_size
    )
    assert len(sizes) == count
    for shapes in zip(*sizes.values(), sizes[2, 2048], strict=True):
        assert max(map(np.prod, shapes)) == np.prod(shapes[-1])


def test_the_samples_match(synthesiser, graphs):
    tokens = cosyvoice2.expected(cosyvoice2.cases()["token2wav"]["whole"]["tokens"]).tolist()
    chunk = cosyvoice2.vocode(synthesiser, cosyvoice2.voice(), tokens, None, is_last=True, seed=0)
    cosyvoice2.assert_matches(chunk.samples, "token2wav.whole", "token2wav")
    assert graphs.replayed
