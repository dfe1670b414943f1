import pytest

from tests.support.diarization import errors


def turns(*items):
    return [{"speaker": speaker, "start": start, "end": end} for speaker, start, end in items]


@pytest.mark.parametrize(
    ("found", "wrong"),
    [
        ([("x", 0.2, 4), ("x", 5.9, 10.2), ("y", 10.2, 20)], 0),
        ([("x", 0, 20)], 7.5),
        ([("x", 0, 3), ("x", 6, 10), ("y", 10, 24)], 3 + 3.75),
        ([], 17),
    ],
)
def test_errors_leave_out_collars_overlaps_and_short_pauses(found, wrong):
    reference = turns(("a", 0, 10), ("b", 10, 20), ("c", 18, 20))
    assert errors(reference, turns(*found)) == pytest.approx((wrong, 17), abs=0.03)
