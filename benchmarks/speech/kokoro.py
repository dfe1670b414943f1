"""Kokoro through the fleet, against its published graph in ONNX Runtime."""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir

from benchmarks import table
from benchmarks.speech.measuring import PARAGRAPHS, Listened, listen, memory_row, timed
from tests.support.kokoro import SOURCE, kokoro_folder, kokoro_model
from tests.support.kokoro_reference import PublishedKokoro, log_mel_distance
from tests.support.processes import Fleet, serve
from tests.support.sentences import VARIED
from voxfleet_services.checkpoint import hub
from voxfleet_services.families.kokoro.g2p import phonemise
from voxfleet_services.families.kokoro.library import MODEL
from voxfleet_services.families.kokoro.network import FRAME_SAMPLES, Floats, KokoroNetwork
from voxfleet_services.runtime import Runtime

THROUGHPUT_TARGET = 2
FIRST_AUDIO_TARGET = 1 / 3
WHOLE_LIMIT_DB, OPENING_LIMIT_DB = 0.1, 1

_FILES = (MODEL, "onnx/model_quantized.onnx")
_VOICES = ("af_heart", "am_michael", "bf_isabella", "bm_george")
_FIFTEEN_WORDS = """\
The old ferry crosses the river twice an hour unless the wind is too strong.
When the concert ended, everyone walked back through the park to catch the last bus.
Please send me the signed forms before the office closes at the end of today.
My neighbour keeps six hens in her garden and gives us eggs almost every week.
Nobody in the village could remember a summer as long and dry as this one.""".splitlines()
_UNEVEN = f"Hello. {' and '.join(each[:-1] for each in VARIED[:2])}. Yes. {PARAGRAPHS[1]}"
"""A short sentence gives the long one after it little time."""


def run() -> bool:
    config = {
        "models": {"voice": {"source": str(kokoro_folder())}},
        "voices": {"alloy": _VOICES[0]},
    }
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), config) as fleet:
        table.heading("Kokoro, against ONNX Runtime", "Ours")
        met = [memory_row(fleet), *_speed_rows(fleet)]
    return all([*met, *_distance_rows()])


def _inputs(text: str, voice: str = _VOICES[0]) -> tuple[list[int], Floats]:
    folder = kokoro_folder()
    ids = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    locale = "en-gb" if voice.startswith("b") else "en-us"
    phonemes = [ids[each.symbol] for each in phonemise(text, locale, ()) if each.symbol in ids]
    styles = np.fromfile(folder / "voices" / f"{voice}.bin", "<f4").reshape(-1, 256)
    return phonemes, styles[len(phonemes) - 1]


def _speed_rows(fleet: Fleet) -> list[bool]:
    """The peer is given its phonemes. Both its files are timed, and each case takes the faster."""
    folder = hub.download(SOURCE, _FILES)
    peers = [PublishedKokoro(folder / name) for name in _FILES]
    for peer in peers:
        peer(*_inputs(VARIED[0]))
    heard: list[Listened] = []

    def compare(texts: list[str]) -> tuple[list[Listened], float]:
        theirs = []
        for text in texts:
            heard.append(listen(fleet, text))
            theirs.append([timed(peer, *_inputs(text)) for peer in peers])
        return heard[-len(texts) :], np.sum(theirs, axis=0).min()

    ours, direct = compare(_FIFTEEN_WORDS * 2)
    first = statistics.fmean(each.first_s for each in ours)
    name = "Seconds to first audio, for a sentence of 15 words"
    met = [table.row(name, first, direct / len(ours), most=FIRST_AUDIO_TARGET)]
    ours, direct = compare(PARAGRAPHS[:5])
    size, last = sum(map(len, PARAGRAPHS[:5])), sum(each.last_s for each in ours)
    name = "Characters a second, a paragraph at a time"
    met.append(table.row(name, size / last, size / direct, THROUGHPUT_TARGET))
    heard.append(listen(fleet, "\n\n".join(PARAGRAPHS[:5])))
    name = "Characters a second, five paragraphs in one request"
    met.append(table.row(name, size / heard[-1].last_s, size / direct, THROUGHPUT_TARGET))
    table.limit_heading("Seconds of underrun, for a player with no buffer", "Ours", "Peer")
    return [
        *met,
        table.limit_row("All of those", sum(each.underrun_s for each in heard), 0, 0),
        table.limit_row("One word, then a long sentence", listen(fleet, _UNEVEN).underrun_s, 0, 0),
    ]


def _distance_rows() -> list[bool]:
    network = KokoroNetwork(kokoro_model().checkpoint, Runtime())
    published, noisy = PublishedKokoro(kokoro_folder() / MODEL), _with_source_noise()
    rows = []
    for voice, text in zip(_VOICES * 2, VARIED[-8:], strict=True):
        inputs = _inputs(text, voice)
        reference, prosody = published(*inputs), network.predict(*inputs, 1)
        frames = range(max(0, prosody.durations[0] - 4), prosody.durations.sum())
        [whole] = network.decode(prosody, frames, stream=False)
        opening = next(network.decode(prosody, frames, stream=True))
        start = frames.start * FRAME_SAMPLES
        reference, other = reference[start:], noisy(*inputs)[start:]
        compared = whole, other, opening, other[: len(opening)]
        rows.append([log_mel_distance(each, reference[: len(each)]) for each in compared])
    whole_db, noise_db, opening_db, opening_noise_db = map(
        statistics.fmean, zip(*rows, strict=True)
    )
    table.limit_heading("Log-mel distance from the published graph, dB", "Ours", "Source noise")
    return [
        table.limit_row("A whole sentence", whole_db, noise_db, WHOLE_LIMIT_DB),
        table.limit_row("A streamed opening", opening_db, opening_noise_db, OPENING_LIMIT_DB),
    ]


def _with_source_noise() -> PublishedKokoro:
    """In PyTorch, Kokoro adds noise to its harmonic source on each run. The export dropped it."""
    model = ir.load(kokoro_folder() / MODEL)
    source = "/decoder/decoder/generator/m_source/l_sin_gen/"
    sines, voiced = (model.graph.node(source + name).outputs[0] for name in ("Mul_6", "Cast"))
    [consumer] = sines.consumers()
    tape = ir.tape.Tape()
    is_voiced = tape.op("Cast", [voiced], {"to": ir.DataType.BOOL})
    noises = (tape.op("RandomNormalLike", [sines], {"scale": std}) for std in (0.003, 0.1 / 3))
    noisy = tape.op("Add", [sines, tape.op("Where", [is_voiced, *noises])])
    model.graph.insert_before(consumer, tape.nodes)
    consumer.replace_input_with(0, noisy)
    return PublishedKokoro(ir.to_proto(model).SerializeToString())
