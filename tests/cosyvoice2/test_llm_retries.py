"""What is released and what is retried, on an engine whose attempts end as each test says."""

from dataclasses import dataclass, field

import pytest
from prometheus_client import REGISTRY

from voxfleet_services.engines.engine import TokenPrompt
from voxfleet_services.llm.family import SpeechPrompt
from voxfleet_services.roles.speech_tokens import SpeechTokenGenerator
from voxfleet_shared.errors import TooLongError
from voxfleet_shared.messages import Token
from voxfleet_shared.speech import SpeechTokensTask

STOP, NEVER = 9, 1000
PROMPT = SpeechPrompt(TokenPrompt([0] * 5), frozenset({STOP}), min_tokens=2, max_tokens=20)


@dataclass
class Scripted:
    """Each token's id is the number of its attempt."""

    lengths: list
    per_step: int = 1
    requests: list = field(default_factory=list)

    async def generate(self, request):
        self.requests.append(request)
        number = len(self.requests)
        ids = [number] * (self.lengths[number - 1] - len(request.generated)) + [STOP]
        tokens = [Token(id=each) for each in ids[: request.max_tokens]]
        for start in range(0, len(tokens), self.per_step):
            yield tokens[start : start + self.per_step]


async def speak(engine, context=100, seed=7, **fields):
    task = SpeechTokensTask(text="", voice="", seed=seed, **fields)
    deltas = [
        delta
        async for delta in SpeechTokenGenerator(engine, context, lambda: None).generate(
            PROMPT, task
        )
    ]
    assert not any(delta.ending for delta in deltas[:-1])
    return ["".join(str(token.id) for token in delta.tokens) for delta in deltas], deltas[-1].ending


def retries():
    return REGISTRY.get_sample_value("voxfleet_speech_retries_total")


@pytest.mark.parametrize(
    ("per_step", "expected"),
    [(1, ["1111", "1111", "11", "11111"]), (7, ["1111111", "111", "11111"]), (99, ["1" * 15])],
)
async def test_an_eager_text_chunk_comes_in_groups_up_to_half_its_budget(per_step, expected):
    deltas, ending = await speak(Scripted([15], per_step), eager=True)
    assert deltas == expected
    assert (ending.cut_off, ending.prompt_tokens, ending.output_tokens) == (False, 5, 15)


async def test_a_text_chunk_that_nobody_waits_for_is_retried_whole():
    before = retries()
    deltas, ending = await speak(Scripted([NEVER, 6]))
    assert (deltas, ending.cut_off, retries() - before) == (["222222"], False, 1)


async def test_an_eager_text_chunk_is_retried_from_what_it_has_released():
    engine = Scripted([NEVER, NEVER, 12])
    deltas, ending = await speak(engine, eager=True)
    assert (deltas, ending.cut_off) == (["1111", "1111", "11", "33"], False)
    assert [each.generated for each in engine.requests] == [[], [1] * 10, [1] * 10]


async def test_the_third_overrun_is_delivered_as_cut_off():
    before = retries()
    deltas, ending = await speak(Scripted([NEVER] * 3))
    assert (deltas, ending.cut_off, retries() - before) == (["3" * 20], True, 2)


async def test_a_stop_in_the_last_position_of_the_budget_is_no_overrun():
    deltas, ending = await speak(Scripted([19]))
    assert (deltas, ending.cut_off) == (["1" * 19], False)


async def test_each_attempt_has_its_own_seed_which_follows_from_the_tasks():
    async def seeds(seed):
        await speak(engine := Scripted([NEVER] * 3), seed=seed)
        return [each.sampling.seed for each in engine.requests]

    first, again, other = await seeds(7), await seeds(7), await seeds(8)
    assert (first[0], first) == (7, again)
    assert len({*first, *other}) == 6


async def test_what_another_worker_released_counts_and_is_kept_by_every_attempt():
    engine = Scripted([NEVER, 13])
    deltas, ending = await speak(engine, eager=True, released=(Token(id=5),) * 8)
    assert (deltas, ending.output_tokens) == (["11", "222"], 13)
    assert engine.requests[1].generated == [5] * 8 + [1, 1]
    assert [each.max_tokens for each in engine.requests] == [12, 10]


async def test_a_text_chunk_needs_context_for_its_minimum_and_its_stop():
    assert (await speak(Scripted([2]), context=8))[0] == ["11"]
    with pytest.raises(TooLongError, match="takes 5 tokens and its speech over 2"):
        await speak(Scripted([2]), context=7)
