import pytest

from voxfleet_gateway.tts.frontend.languages import detect_language, guess_language, scripts_for
from voxfleet_shared.text import scripts_of

SAMPLES = {
    "en_US": "What time is the meeting?",
    "de_DE": "Ich habe heute keine Zeit.",
    "fr": "Nous partons dans une heure.",
    "es": "¿Dónde está la estación?",
    "pt-BR": "Você não está em casa.",
    "ru": "Что это было?",
    "uk": "Що це було?",
    "ja": "今日は会議です。",
    "zh": "我喜欢用 iPhone。",
    "ko": "안녕하세요",
    "el": "Καλημέρα",
    "ar": "ذهبت إلى المدرسة",
    "fa": "این کتاب است",
    "he": "שלום",
    "hi": "नमस्ते",
    "bn": "নমস্কার",
    "th": "สวัสดี",
    "ka": "გამარჯობა",
    "my": "မင်္ဂလာပါ",
}


def test_only_letters_are_counted():
    assert scripts_of("Ａé 12 漢かカー! я😀") == {"Latin": 2, "Han": 1, "Kana": 2, "Cyrillic": 1}


@pytest.mark.parametrize(("language", "text"), SAMPLES.items())
def test_a_language_is_identified(language, text):
    assert guess_language(text, list(SAMPLES)) == language
    assert detect_language(text, list(SAMPLES)) == language


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Taxi", None), ("123", None), ("Καλημέρα", None), ("Такси", "ru"), ("The taxi", "en_US")],
)
def test_a_language_is_detected_only_on_evidence(text, expected):
    assert detect_language(text, ["de", "en_US", "en_GB", "ru"]) == expected


def test_a_language_knows_its_scripts():
    assert scripts_for("ja") == {"Han", "Kana"}
    assert scripts_for("") == scripts_for("xx") == set()


def test_with_no_clue_the_first_candidate_of_the_script_wins():
    assert guess_language("Taxi", ["ru", "de", "en"]) == "de"


@pytest.mark.parametrize("text", ["Привет", "今日は", "123"])
def test_no_candidate_is_given_a_script_that_it_cannot_read(text):
    assert guess_language(text, ["en", "zh"]) is None
