"""The converted network, against the published graph that defines it."""

import json

import numpy as np
import onnx_ir as ir
import pytest

from tests.support.kokoro import kokoro_folder, kokoro_model
from tests.support.kokoro_reference import PublishedKokoro, log_mel_distance
from voxfleet_services.families.kokoro.conversion import convert
from voxfleet_services.families.kokoro.library import MODEL
from voxfleet_services.families.kokoro.network import KokoroNetwork
from voxfleet_services.nn.winograd import WinogradConv, transform_kernel
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.errors import SetupError

pytestmark = pytest.mark.xdist_group("kokoro")


def error_db(samples, reference):
    return 20 * np.log10(np.std(samples - reference) / np.std(reference))


@pytest.mark.parametrize("dilation", [1, 3, 5])
@pytest.mark.parametrize(("taps", "tile", "limit_db"), [(3, 8, -110), (7, 16, -80), (11, 20, -60)])
def test_winograd_gives_the_direct_convolution(taps, tile, limit_db, dilation):
    random = np.random.default_rng(0)
    weight = random.normal(size=(64, 64, taps))
    conv = WinogradConv(transform_kernel(weight, tile), taps, dilation)
    x = random.normal(size=(53 * conv.step + conv.context, 64)).astype(np.float32)
    out = conv(x)
    assert len(out) == 53 * conv.step
    direct = sum(x[tap * dilation :][: len(out)] @ weight[:, :, tap].T for tap in range(taps))
    assert error_db(out, direct) < limit_db


def test_the_audio_is_the_published_graphs_whole_or_streamed():
    folder = kokoro_folder()
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    phonemes = [vocabulary[each] for each in "ðə kˈɪʧən wˈɪndO lˈʊks ˈWt ˈOvəɹ ɐ ɡˈɑɹdᵊn."]
    style = np.fromfile(folder / "voices/am_fenrir.bin", "<f4").reshape(-1, 256)[len(phonemes)]
    reference = PublishedKokoro(folder / MODEL, threads=1)(phonemes, style, 1)

    network = KokoroNetwork(kokoro_model().checkpoint, Runtime(cores=Cores(2)))
    prosody = network.predict(phonemes, style, 1)
    frames = range(8, prosody.durations.sum() - 3)
    reference = reference[8 * 600 : -3 * 600]
    [whole] = network.decode(prosody, frames, stream=False)
    assert error_db(whole, reference) < -55

    opening, rest = network.decode(prosody, frames, stream=True)
    assert len(opening) + len(rest) == len(whole)
    assert log_mel_distance(opening, reference[: len(opening)]) < 1.2
    assert error_db(rest[600:], reference[len(opening) + 600 :]) < -55


def test_another_graph_is_refused(tmp_path):
    x = ir.val("x", ir.DataType.FLOAT, ir.Shape([1]))
    node = ir.node("Relu", [x])
    graph = ir.Graph([x], node.outputs, nodes=[node], opset_imports={"": 20})
    ir.save(ir.Model(graph, ir_version=10), path := tmp_path / "model.onnx")
    with pytest.raises(SetupError, match=r"model\.onnx is not Kokoro 1\.0's graph"):
        convert(path, tmp_path)
