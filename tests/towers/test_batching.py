from hypothesis import given
from hypothesis import strategies as st

from voxfleet_services.nn.batching import BatchLimits, batch_by_length

LIMITS = BatchLimits(frames=100, padding=10)


@given(st.lists(st.integers(0, 120)))
def test_every_chunk_runs_once_and_within_the_limits(lengths):
    groups = batch_by_length(lengths, LIMITS)
    assert sorted(index for members in groups for index in members) == [*range(len(lengths))]
    for members in groups:
        sizes = [lengths[index] for index in members]
        assert len(sizes) == 1 or len(sizes) * max(sizes) <= LIMITS.frames
        assert max(sizes) - min(sizes) <= LIMITS.padding


def test_similar_lengths_go_together_wherever_they_are():
    assert batch_by_length([50, 5, 45, 12, 44], LIMITS) == [[0, 2], [4], [3, 1]]
