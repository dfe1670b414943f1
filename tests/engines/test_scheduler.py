from hypothesis import given
from hypothesis import strategies as st

from voxfleet_services.engines.embedded.scheduler import BLOCK_TOKENS, Scheduler, Sequence

REPLY = -1


def scheduler_with(capacity=8, step_tokens=1000, blocks=100):
    return Scheduler(capacity, step_tokens, blocks * BLOCK_TOKENS)


def arrive(scheduler, keys):
    scheduler.waiting.append(sequence := Sequence(list(keys)))
    return sequence


def step(scheduler):
    """Run a step with no model, and give the positions computed for each sequence."""
    chunks = scheduler.schedule()
    for chunk in chunks:
        scheduler.advance(chunk)
        if chunk.last:
            chunk.sequence.keys.append(REPLY)
    return {chunk.sequence: range(chunk.start, chunk.end) for chunk in chunks}


def serve(scheduler, keys):
    """Run a prompt to its first token, and say how much of it was reused."""
    sequence = arrive(scheduler, keys)
    reused = step(scheduler)[sequence].start
    sequence.finished = True
    step(scheduler)
    return reused


def test_a_long_prefill_is_chunked_while_another_sequence_decodes():
    scheduler = scheduler_with(step_tokens=10)
    stream = arrive(scheduler, [1])
    step(scheduler)
    long = arrive(scheduler, [2] * 20)
    assert [step(scheduler) for _ in range(3)] == [
        {stream: range(1, 2), long: range(9)},
        {stream: range(2, 3), long: range(9, 18)},
        {stream: range(3, 4), long: range(18, 20)},
    ]


def test_a_short_prompt_does_not_wait_for_a_long_one():
    scheduler = scheduler_with(step_tokens=10)
    long, short = arrive(scheduler, [1] * 1000), arrive(scheduler, [2] * 4)
    assert step(scheduler) == {short: range(4), long: range(6)}


def test_sequences_beyond_the_capacity_wait_and_aborted_ones_never_run():
    scheduler = scheduler_with(capacity=2)
    first, second, given_up, last = (arrive(scheduler, [key]) for key in range(4))
    assert set(step(scheduler)) == {first, second}
    first.finished = given_up.finished = True
    assert set(step(scheduler)) == {second, last}


def test_the_longest_prefix_is_reused_but_never_the_last_token():
    scheduler = scheduler_with()
    prompts = [[1, 2, 3, 4], [1, 2, 5, 6], [1, 2, 5, 7], [1, 2, 3, 4], [9, 2, 3, 4]]
    assert [serve(scheduler, each) for each in prompts] == [0, 2, 3, 3, 0]


def test_a_running_sequences_prefix_is_reused():
    scheduler = scheduler_with()
    arrive(scheduler, [1, 2, 3, 4])
    step(scheduler)
    assert serve(scheduler, [1, 2, 3, 5]) == 3


def test_a_conversation_keeps_only_its_latest_turn():
    scheduler = scheduler_with()
    for length in (5, 10, 15, 15):
        serve(scheduler, range(length))
    assert [each.keys for each in scheduler.idle] == [list(range(15))]


def test_idle_prefixes_are_evicted_oldest_first():
    scheduler = scheduler_with(blocks=2)
    for key in (1, 2, 3):
        serve(scheduler, [key])
    assert [each.keys for each in scheduler.idle] == [[2], [3]]


def test_a_sequence_waits_for_free_cache_and_is_not_overtaken():
    scheduler = scheduler_with(blocks=2)
    first, large, small = (arrive(scheduler, [size] * size) for size in (5, BLOCK_TOKENS + 1, 6))
    for sequence in (first, large, small):
        assert set(step(scheduler)) == {sequence}
        sequence.finished = True


def test_a_lone_sequence_runs_even_if_larger_than_the_cache():
    scheduler = scheduler_with(blocks=1)
    assert serve(scheduler, [1] * 3 * BLOCK_TOKENS) == 0
    assert not scheduler.idle


def test_the_newest_sequence_is_preempted_when_an_older_one_needs_a_block():
    scheduler = scheduler_with(blocks=2)
    old, new = arrive(scheduler, [1] * BLOCK_TOKENS), arrive(scheduler, [2] * 5)
    assert set(step(scheduler)) == {old, new}
    assert set(step(scheduler)) == {old}
    old.finished = True
    assert step(scheduler) == {new: range(6)}


def test_a_discarded_sequence_leaves_nothing_to_reuse():
    scheduler = scheduler_with()
    sequence = arrive(scheduler, [1, 2, 3])
    step(scheduler)
    scheduler.discard(sequence)
    assert serve(scheduler, [1, 2, 3]) == 0


@given(
    requests=st.lists(st.tuples(st.integers(0, 1), st.integers(1, 400), st.integers(1, 150))),
    blocks=st.integers(0, 8),
    step_tokens=st.integers(4, 300),
)
def test_every_sequence_ends_within_the_limits(requests, blocks, step_tokens):
    scheduler = scheduler_with(4, step_tokens, blocks)
    ends = {arrive(scheduler, [key] * given): given + more for key, given, more in requests[:6]}
    while ran := step(scheduler):
        held = [*scheduler.idle, *(each.prefix for each in ran)]
        assert all(len(each.keys) <= each.reserved for each in held)
        assert len(held) == 1 or sum(each.reserved for each in held) <= blocks * BLOCK_TOKENS
        assert sum(map(len, ran.values())) <= step_tokens
        for sequence in ran:
            sequence.finished = len(sequence.keys) == ends[sequence]
    assert all(each.finished for each in ends)
