import dataclasses
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import reference
from tests.support.needs import references
from voxfleet_services.families.moss import MossParser


def parse(*chunks, seconds=60):
    parser = MossParser(seconds)
    return [*(each for chunk in chunks for each in parser.feed(chunk)), *parser.finish()]


def test_the_references_segments_are_all_found():
    references("moss")
    for case in reference.cases("moss")["parser"]:
        found = [dataclasses.asdict(each) for each in parse(*case["text"])]
        if case["text"].startswith("chatter"):  # Upstream drops words that come before any tag.
            assert found[0]["text"] == "chatter [x]"
            assert found[1:] == case["segments"]
        elif re.fullmatch(r"(\[[\d.]+\]\[S\d+\].*\[[\d.]+\])*\s*", case["text"]) and (
            "Backwards" not in case["text"]
        ):
            assert found == case["segments"]
        else:
            assert found[:-1][: len(case["segments"])] == case["segments"]
            assert found[-1]["text"] in ("Cut off by the token limit", "Two", "Backwards", "at all")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Just words.", [(0, 60, "S01", "Just words.")]),
        ("[1.0]One[2.0][3.0]Two[4.0]", [(1, 2, "S01", "One"), (3, 4, "S01", "Two")]),
        ("[1.0][S02]One[2.0][S01]Two[4.0]", [(1, 2, "S02", "One"), (2, 4, "S01", "Two")]),
        ("[S02]Fifteen letters[S01]Two", [(0, 1, "S02", "Fifteen letters"), (1, 60, "S01", "Two")]),
        ("[1.00[S2 One[2.00 [3,5]S03]Two4.00]", [(1, 2, "S02", "One"), (3.5, 4, "S03", "Two")]),
        ("[00:01.5][s 01]One[99.0]", [(1.5, 60, "S01", "One")]),
        ("[S01][1.0]Fifteen letters[1.2.3][][S", [(1, 2, "S01", "Fifteen letters")]),
        (
            "[1.0][S01:]One[2.0O][3.0 - 4.0][S02]Two[4.0]",
            [(1, 2, "S01", "One"), (3, 4, "S02", "Two")],
        ),
        ("[1.0][S01][Sighs] See [3] here[2.0]", [(1, 2, "S01", "[Sighs] See [3] here")]),
    ],
)
def test_words_survive_missing_and_garbled_tags(output, expected):
    assert [(u.start, u.end, u.speaker, u.text) for u in parse(output)] == expected


@pytest.mark.parametrize("text", ["[3.14]", "[1,000]", "[1.5 million]", "[S24]"])
def test_what_only_looks_like_a_tag_is_words(text):
    assert [each.text for each in parse(*f"[1.00][S01]It is {text} now[5.00]")] == [
        f"It is {text} now"
    ]


def test_a_segment_is_out_as_soon_as_it_ends():
    assert [each.text for each in MossParser(60).feed("[0.00][S01]One[1.00]")] == ["One"]


scraps = ["[1.50]", "[7]", "[70.00]", "[S01]", "[S02", "[2.", "[", "word", "你好"]


@given(st.lists(st.sampled_from(scraps), max_size=14).map("".join))
def test_any_output_keeps_its_words_however_it_arrives(output):
    found = parse(output)
    assert found == parse(*output)
    spaced = output.replace("[7", " ] [7").replace("word", " word ")
    assert parse(spaced) == parse(*spaced)
    text = " ".join(each.text for each in found)
    assert re.findall("word|你好", text) == re.findall("word|你好", output)
    assert not re.search(r"S0|\d\.", text)
    assert all(0 <= each.start <= each.end <= 60 for each in found)


bits = st.sampled_from([*scraps, *"[]S.,:-1 \n", "SPK", "[S24]", "01]", "2.50]", "[1:02]", "s]"])
any_pieces = st.lists(bits | st.text(max_size=3), max_size=30)


@settings(max_examples=500)
@given(any_pieces, st.floats(0, 7200))
def test_any_text_is_read_the_same_in_any_pieces(pieces, seconds):
    output = "".join(pieces)
    found = parse(output, seconds=seconds)
    assert found == parse(*pieces, seconds=seconds) == parse(*output, seconds=seconds)
    assert all(each.text and 0 <= each.start <= each.end <= seconds for each in found)
    in_no_tag = re.compile(r"[^\W\x00-\x7f]")
    text = "".join(each.text for each in found)
    assert in_no_tag.findall(text) == in_no_tag.findall(output)


def test_a_bracket_before_endless_spaces_does_not_hang_it():
    assert [each.text[-1] for each in parse("[" + " " * 2_000_000 + "x")] == ["x"]
