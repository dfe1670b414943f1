"""Words that the search emits while it is stuck on one frame."""

import pytest

from voxfleet_services.families.parakeet.search import Emission
from voxfleet_services.families.parakeet.transcriber import _Piece, _without_loops


@pytest.mark.parametrize(
    ("text", "frames", "kept"),
    [
        ("one four four four two", [1, 5, 5, 5, 9], "one four two"),
        ("one four four two", [1, 5, 5, 9], "one four two"),
        ("you have to be here", [1, 5, 5, 5, 9], "you have here"),
        ("five five five", [1, 2, 3], "five five five"),
        ("in a box", [1, 1, 3], "in a box"),
    ],
)
def test_only_a_loop_is_dropped(text, frames, kept):
    pairs = zip(text.split(), frames, strict=True)
    words = [[_Piece(f" {word}", Emission(0, frame, 0, 0))] for word, frame in pairs]
    assert "".join(word[0].text for word in _without_loops(words)).strip() == kept
