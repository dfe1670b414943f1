import pytest

from voxfleet_gateway.asr.words import fit_to_speech
from voxfleet_shared.text import split_words
from voxfleet_shared.transcription import Word


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't stop, Ms. Li", ["Don't", " stop,", " Ms.", " Li"]),
        ("你好，世界", ["你", "好，", "世", "界"]),
        ("น้ำดี", ["น้ำ", "ดี"]),
        ("ｶﾞｽ", ["ｶﾞ", "ｽ"]),
        ("ខ្មែរ", ["ខ្មែ", "រ"]),
    ],
)
def test_a_word_never_ends_inside_a_letter_cluster(text, words):
    assert split_words(text) == words


@pytest.mark.parametrize(("text", "moved"), [(" He", (1.42, 1.5)), (" Oh,", (1.0, 1.04))])
def test_a_sentences_first_word_does_not_stay_in_the_pause_before_it(text, moved):
    spans = ("Begin?", 0.2, 0.8), (text, 1.0, 1.08), (" spoke", 1.5, 1.9)
    words = [Word(text=text, start=start, end=end) for text, start, end in spans]
    assert fit_to_speech(words, [(0.1, 1.0), (1.4, 2.0)], 2)[1] == pytest.approx(moved)


@pytest.mark.parametrize(("second", "moved"), [(1.1, 1.0), (2.0, 1.1), (0.4, 0.2)])
def test_a_windows_first_word_does_not_stay_in_the_silence_before_the_speech(second, moved):
    words = [
        Word(text="Okay.", start=0.2, end=0.3),
        Word(text=" So", start=second, end=second + 0.2),
    ]
    assert fit_to_speech(words, [(1.0, 3.0)], 3)[0] == pytest.approx((moved, moved + 0.1))


@pytest.mark.parametrize(("text", "fitted"), [(" and", (1.56, 1.7)), (" again,", (0.7, 1.04))])
def test_a_word_that_spans_a_pause_is_in_the_later_phrase(text, fitted):
    spans = ("Smooth", 0.2, 0.7), (text, 0.7, 1.7), (" took", 1.7, 2.0)
    words = [Word(text=text, start=start, end=end) for text, start, end in spans]
    assert fit_to_speech(words, [(0.1, 1.0), (1.6, 2.0)], 2)[1] == pytest.approx(fitted)


@pytest.mark.parametrize(
    "text", [" 4111-2233-4455-9876.", " 5558675309", " $1,500,250,", " 1-2-3", " ann@example.org"]
)
def test_a_number_or_an_address_that_is_read_in_parts_spans_them_all(text):
    words = [Word(text=" is", start=0.1, end=0.9), Word(text=text, start=0.9, end=6.0)]
    phrases = [(0.1, 1.0), (1.5, 2.5), (3.0, 4.2), (4.8, 5.0), (5.9, 7.0)]
    assert fit_to_speech(words, phrases, 7)[1] == pytest.approx((1.46, 5.04))
