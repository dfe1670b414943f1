import pytest

from voxfleet_shared.text import split_words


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
