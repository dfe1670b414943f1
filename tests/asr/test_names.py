import re

import pytest

from voxfleet_gateway.asr.names import NameSpellings
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_shared.transcription import DecodedText, Word


def respelt(*texts, hints=""):
    """The text of the last window."""
    names = NameSpellings(hints)
    for text in texts:
        words = [Word(text=each, start=0, end=0) for each in re.findall(r" \S+", text)]
        result = names.respell(DecodedText(text=text, language="en", words=words))
        assert "".join(word.text for word in result.words) == result.text
    return result.text


def test_a_name_gets_its_commonest_spelling():
    before = " After Mr. Crow met Philip, Mr. Crow left."
    after = " Mr. Crowe's friend is Phillip, said Mr. Crowe."
    assert respelt(before, after) == " Mr. Crow's friend is Philip, said Mr. Crow."
    assert respelt(" I saw Sara.", " I saw Sarah, yes, Sarah.") == " I saw Sarah, yes, Sarah."


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Jan", "Jane"),
        ("Mary", "Marie"),
        ("July", "Julie"),
        ("Daniel", "Danielle"),
        ("Louis", "Louise"),
        ("Tyler", "Tiller"),
        ("Holly", "Holy"),
        ("Peter", "Petter"),
        ("Ana", "Anna"),
        ("Jon", "John"),
        ("Green Street", "Graham Greene"),
    ],
)
def test_different_names_stay_apart(first, second):
    assert respelt(f" I like {first}.", f" I like {second}.") == f" I like {second}."


def test_ordinary_words_and_the_callers_spellings_stay():
    assert respelt(" I met Carrie.", " Carry it.") == " Carry it."
    assert respelt(" I met Sara.", " I met Sarah.", hints="Sarah") == " I met Sarah."


def test_a_whole_transcript_takes_a_spelling_that_became_commonest_later():
    names = ("Crowe", "Crow", "Crow")
    passages = [Passage(f" Then Mr. {name} left.", 0, 1, (), language="en") for name in names]
    respelt = NameSpellings("").respell_all(passages)
    assert [passage.text for passage in respelt] == [" Then Mr. Crow left."] * 3
