"""Token chunks of several requests share the flow, and batching does not change their audio."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import TypeAdapter

from tests.cosyvoice2 import model
from tests.cosyvoice2.model import assert_matches, expected
from tests.support.stubs import CONFIG, STAGE, running_worker
from voxfleet_services.families.cosyvoice2 import flow
from voxfleet_services.families.cosyvoice2.synthesis import TokenChunk
from voxfleet_services.families.cosyvoice2.vocoder import CosyVoice2Vocoder
from voxfleet_services.nn.batching import BatchLimits
from voxfleet_services.roles.handler import WorkerContext
from voxfleet_services.roles.vocoder import Vocoder
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.errors import InvalidRequestError, TaskFailedError
from voxfleet_shared.messages import Encoded, Priority
from voxfleet_shared.speech import AudioChunk, EnrolTask, VocodeTask


def other_voice(tokens):
    voice = model.voice(tokens)
    return {name: np.flip(tensor, 0).copy() for name, tensor in voice.items()}


def assert_close(found, alone, tolerance):
    allowed = model.cases()["tolerance"][tolerance]["allow"]
    np.testing.assert_allclose(found, alone, 0, allowed, strict=True)


def watch_passes(synthesiser):
    """The requests in each step of the estimator."""
    passes, estimator = [], synthesiser._flow.decoder["estimator"]
    estimator.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0]) // 2))
    return passes


def test_first_middle_and_last_token_chunks_of_other_voices_and_seeds_share_a_pass():
    synthesiser = model.synthesiser()
    tokens = expected("flow.tokens").tolist() * 2
    first = TokenChunk(model.voice(19), tokens, None, is_last=False, seed=7)
    state = synthesiser.synthesise([first])[0].state
    requests = [
        first,
        replace(first, tokens=tokens[:31], state=state, is_last=True),  # It needs no flow.
        replace(first, state=state),
        replace(first, tokens=tokens[:40], state=state, is_last=True),
        TokenChunk(other_voice(23), tokens[::-1], None, is_last=False, seed=8),
        TokenChunk(other_voice(0), tokens[:1], None, is_last=True, seed=9),
        TokenChunk(other_voice(5), tokens[:20], None, is_last=True, seed=7),
    ]
    alone = [synthesiser.synthesise([each])[0] for each in requests]
    passes = watch_passes(synthesiser)
    together = synthesiser.synthesise(requests)
    assert passes == [6] * 10
    for found, unbatched in zip(together, alone, strict=True):
        assert_close(found.samples, unbatched.samples, "token2wav")
        assert (found.tokens_needed, found.state.keys()) == (
            unbatched.tokens_needed,
            unbatched.state.keys(),
        )
        for name, value in unbatched.state.items():
            assert_close(found.state[name], value, "flow" if name == "mel" else "token2wav")


def test_a_batch_too_large_for_one_pass_is_split_by_length_and_keeps_its_order(monkeypatch):
    monkeypatch.setattr(flow, "_BATCH_LIMITS", BatchLimits(frames=400, padding=100))
    synthesiser, inputs = model.synthesiser(), model.flow_inputs()
    del inputs["flow.mel_chunk_masked"]
    passes = watch_passes(synthesiser)
    for name, mel in zip(inputs, synthesiser._flow([*inputs.values()]), strict=True):
        assert_matches(mel.T, name, "flow")
    assert passes[::10] == [1, 2]


def test_upstreams_streams_come_out_of_shared_passes():
    synthesiser, cases = model.synthesiser(model.table_noise), model.cases()["token2wav"]
    whole = TokenChunk(model.voice(), expected(cases["whole"]["tokens"]).tolist(), None, True, 0)
    state, pieces = None, []
    for call in cases["stream"]["calls"]:
        tokens = expected(cases["stream"]["tokens"])[: call["tokens_given"]].tolist()
        request = TokenChunk(model.voice(), tokens, state, call["final"], 0)
        order = -1 if state else 1  # The stream is first in one batch, and second in the next.
        chunk, neighbour = synthesiser.synthesise([request, whole][::order])[::order]
        assert_matches(neighbour.samples, "token2wav.whole", "token2wav")
        state = chunk.state
        pieces.append(chunk.samples)
    assert_matches(np.concatenate(pieces), "token2wav.stream", "token2wav")


@pytest.fixture(scope="module")
def token_vocoder():
    return CosyVoice2Vocoder(model.checkpoint(), model.runtime(batch_size=8))


@pytest.fixture
async def vocoder(bus, token_vocoder):
    runtime, store = model.runtime(), TensorStore(bus)
    await store.put("voice", model.voice(5))
    await store.put("poison", model.voice(5) | {"speaker": expected("voice.embedding") * np.nan})
    return Vocoder(token_vocoder, WorkerContext(None, runtime, store, None))


def vocode_task(seed, **fields):
    return VocodeTask(
        **{"voice": "voice", "tokens": range(3 + seed), "is_last": True, "seed": seed} | fields
    )


def claim(task, is_active=True):
    return SimpleNamespace(payload=task.model_dump_json(), is_active=is_active)


async def test_a_batch_holds_every_kind_of_task_and_leaves_out_the_cancelled(vocoder, bus):
    clip = {"samples_16k": np.ones(16_000, np.float32), "samples_24k": np.ones(24_000, np.float32)}
    await TensorStore(bus).put("clip", clip)
    [alone] = await vocoder.run([claim(vocode_task(1))])
    passes = watch_passes(vocoder._network._synthesiser)
    cancelled, query, enrolled, _, audio = await vocoder.run(
        [
            claim(vocode_task(2, voice="gone"), is_active=False),
            claim(vocode_task(0, is_last=False)),
            claim(EnrolTask(audio="clip", voice="new")),
            claim(vocode_task(3, voice="poison")),
            claim(vocode_task(1)),
        ]
    )
    assert passes == [2] * 10
    assert isinstance(cancelled, TaskFailedError)
    assert (query.pcm, query.tokens_needed, enrolled) == (b"", 48, Encoded())
    assert "speaker" in await TensorStore(bus).get("new")
    assert_close(audio.samples, alone.samples, "token2wav")


async def test_a_bad_task_fails_alone(vocoder, bus, monkeypatch):
    tasks = [
        vocode_task(0),
        vocode_task(1, tokens=[6561]),
        vocode_task(2, state=b"torn"),
        vocode_task(3),
    ]
    alone = await vocoder.run([claim(tasks[0]), claim(tasks[3])])
    dispatcher, sizes, run = Dispatcher(bus, WorkerRegistry(bus, CONFIG), 60), [], vocoder.run
    monkeypatch.setattr(vocoder, "run", lambda batch: sizes.append(len(batch)) or run(batch))

    async with background_tasks(dispatcher.read_replies()):
        sent = (
            dispatcher.run(STAGE, task, TypeAdapter(AudioChunk), Priority.REQUEST) for task in tasks
        )
        outcomes = asyncio.gather(*sent, return_exceptions=True)
        while await bus.control.xlen(STAGE.queue(Priority.REQUEST)) < len(tasks):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        async with running_worker(bus, vocoder):
            first, stray, torn, last = await outcomes
    assert sizes[0] == len(tasks)
    assert (type(stray), type(torn)) == (InvalidRequestError, TaskFailedError)
    for found, unbatched in zip([first, last], alone, strict=True):
        assert_close(found.samples, unbatched.samples, "token2wav")
