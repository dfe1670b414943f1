"""The language model against upstream's, through the role and on both engines."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import pytest_asyncio

from tests.cosyvoice2 import llm, model
from tests.cosyvoice2.llm import CASES, case
from tests.engines.holding import hold_open
from voxfleet_services.engines.engine import Engine
from voxfleet_services.llm.family import SpeechTokenModel
from voxfleet_services.provisioning.sources import LocatedModel
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_services.roles.speech_tokens import SpeechTokenGenerator, open_speech_tokens
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.concurrency import cancel_all, gather_or_cancel
from voxfleet_shared.config import ModelConfig
from voxfleet_shared.errors import TaskFailedError, TooLongError
from voxfleet_shared.messages import Sampling, Token

pytestmark = pytest.mark.asyncio(loop_scope="module")

GREEDY = Sampling(temperature=0)
END = 6561


class RecordingModel:
    def __init__(self, speech_model):
        self._model = speech_model
        self.build_prompt = speech_model.build_prompt

    def language_model(self, context):
        language_model = self._model.language_model(context)
        recorder = llm.Recorder(language_model.make_logits_processor)
        return replace(language_model, make_logits_processor=recorder.on)


@dataclass
class Role:
    handler: Handler
    worker: WorkerContext
    model: SpeechTokenModel
    deltas: dict

    @property
    def engine(self) -> Engine:
        return self.handler._engine

    async def reply(self, task):
        claim = Claim("key", "attempt", task.model_dump_json().encode(), lapses=0)
        self.deltas[claim] = []
        last = await self.handler.run([claim])
        return self.deltas.pop(claim) + last

    async def speech(self, name, **changes):
        return ids_of(await self.reply(llm.task(name, **changes)))

    async def greedy(self, speech, count, generated=(), **arguments):
        request = speech.request(GREEDY, count, generated)
        request = replace(request, logits_arguments=request.logits_arguments | arguments)
        return [token.id async for made in self.engine.generate(request) for token in made]


def ids_of(deltas):
    return [token.id for delta in deltas for token in delta.tokens]


@pytest_asyncio.fixture(
    scope="module",
    loop_scope="module",
    params=["transformers", pytest.param("vllm", marks=pytest.mark.vllm)],
)
async def role(request, tmp_path_factory):
    checkpoint = replace(model.checkpoint(), cache_dir=tmp_path_factory.mktemp("cache"))
    speech_model, deltas = llm.load(checkpoint.cache_dir), {}

    async def get(_name):
        return model.voice()

    async def send_delta(claim, delta):
        deltas[claim].append(delta)

    family = SimpleNamespace(load_speech_model=lambda _: RecordingModel(speech_model))
    located = LocatedModel(family, checkpoint, ModelConfig(source=["tiny"], engine=request.param))
    worker = WorkerContext(
        located, model.runtime(dtype="float32"), SimpleNamespace(get=get), send_delta
    )
    handler, block = await hold_open(open_speech_tokens(worker))
    await handler.check()
    assert handler.variant == f"{request.param}, float32"
    yield Role(handler, worker, speech_model, deltas)
    await cancel_all([block])


@pytest.mark.parametrize("name", CASES)
async def test_the_first_logits_match_with_their_bias(role, name, tmp_path):
    saved = tmp_path / "logits.npy"
    await role.greedy(llm.prompt(role.model, name), 1, min_tokens=0, save_to=str(saved))
    model.assert_matches(np.load(saved), f"lm.{name}.first_logits", "lm first_logits")


async def test_greedy_tokens_match_in_one_batch(role):
    prompts = [llm.prompt(role.model, name) for name in CASES]
    replies = await gather_or_cancel(role.greedy(speech, speech.max_tokens) for speech in prompts)
    assert replies == [[*case(name)["greedy_tokens"], case(name)["stop_token"]] for name in CASES]


async def test_sampling_gives_the_greedy_tokens_where_they_do_not_repeat(role):
    names = [name for name in CASES if case(name)["repetition_aware_equals_greedy"]]
    # More than a batch, of unequal lengths, so that replies change rows as others end.
    seeds = range(role.engine.capacity // len(names) + 1)
    replies = await gather_or_cancel(
        role.speech(name, seed=seed) for seed in seeds for name in names
    )
    assert replies == [case(name)["greedy_tokens"] for _ in seeds for name in names]


@pytest.mark.parametrize("released", [0, 6, 7])
async def test_a_repeat_is_resampled_even_if_another_worker_generated_it_first(role, released):
    given = case("repeat")
    greedy, differs = given["greedy_tokens"], given["repetition_aware_first_differs_at"]
    speech = llm.prompt(role.model, "repeat")
    for seed in range(3):
        request = speech.request(Sampling(seed=seed), differs + 1 - released, greedy[:released])
        made = [token.id async for tokens in role.engine.generate(request) for token in tokens]
        assert made[:-1] == greedy[released:differs]
        assert made[-1] != greedy[differs]


async def test_a_seed_gives_its_own_tokens_every_time(role):
    first, other = await gather_or_cancel(
        role.speech("repeat", text="Go", seed=seed) for seed in (1, 2)
    )
    assert await role.speech("repeat", text="Go", seed=1) == first != other


@pytest.mark.parametrize("released", [0, 38])
async def test_a_text_chunk_cannot_end_before_its_minimum(role, released):
    greedy = case("repeat")["greedy_tokens"]
    speech, count = llm.prompt(role.model, "repeat"), len(greedy) + 1 - released
    enough = await role.greedy(speech, count, greedy[:released], min_tokens=len(greedy))
    too_few = await role.greedy(speech, count, greedy[:released], min_tokens=len(greedy) + 1)
    assert enough[:-1] == too_few[:-1] == greedy[released:]
    assert enough[-1] == END != too_few[-1]


async def test_an_eager_text_chunk_goes_on_from_what_was_released(role):
    greedy = case("zero_shot")["greedy_tokens"]
    released = tuple(Token(id=each) for each in greedy[:30])
    role.worker.runtime.heartbeat.clear()
    *early, last = await role.reply(llm.task("zero_shot", eager=True, released=released))
    assert early
    assert ids_of([*early, last]) == greedy[30:]
    assert (last.ending.cut_off, last.ending.output_tokens) == (False, len(greedy))
    assert role.worker.runtime.heartbeat.is_set()


async def test_a_text_chunk_that_outgrows_the_context_is_cut_off_there(role):
    speech = llm.prompt(role.model, "cross_lingual")
    generator = SpeechTokenGenerator(role.engine, len(speech.prompt.ids) + 30, on_step=lambda: None)
    task = llm.task("cross_lingual", eager=True)
    deltas = [delta async for delta in generator.generate(speech, task)]
    assert ids_of(deltas) == case("cross_lingual")["greedy_tokens"][:30]
    assert deltas[-1].ending.cut_off


async def test_a_tasks_salt_reaches_the_engine(role, monkeypatch):
    salts, generate = [], role.engine.generate

    def observed(request):
        salts.append(request.cache_salt)
        return generate(request)

    monkeypatch.setattr(role.engine, "generate", observed)
    assert await role.speech("zero_shot", cache_salt="ada") == case("zero_shot")["greedy_tokens"]
    assert salts == ["ada"]


async def test_a_prompt_past_the_context_is_refused(role):
    with pytest.raises(TooLongError, match="context holds 4096"):
        await role.speech("zero_shot", transcript="x " * 4096)


async def test_a_dropped_task_stops(role):
    claim = Claim("key", "attempt", llm.task("instruct").model_dump_json().encode(), lapses=0)
    claim.dropped.set()
    [outcome] = await role.handler.run([claim])
    assert isinstance(outcome, TaskFailedError)
