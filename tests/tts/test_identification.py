"""The texts here are model-written."""

import pytest

from voxfleet_gateway.tts.voices import identification
from voxfleet_gateway.tts.voices.identification import LanguageTracker, identify

GERMAN = "Der Zug nach Hamburg hat heute leider zwanzig Minuten Verspätung."
FRENCH = "Nous vous prions de bien vouloir nous excuser pour ce retard."
ENGLISH = "We are sorry that your train is running late today."


@pytest.mark.parametrize(
    ("language", "texts"),
    {
        "de": ["Guten Morgen!", "Das ist gut.", "Wo ist der Bahnhof?", "Ich habe Hunger.", GERMAN],
        "fr": ["Merci beaucoup.", "Il fait beau.", "Où est la gare ?", "Ceci est un test.", FRENCH],
        "es": ["Hola, ¿cómo estás?", "Me gusta el café.", "El tren llega a las ocho."],
        "it": ["Dove si trova la stazione?"],
        "pt": ["Você não está em casa."],
        "nl": ["Ik heb vandaag geen tijd."],
        "en": [ENGLISH, "He said 你好，世界，再见 to all of the people that were there."],
        "ru": ["Привет", "Что это было?"],
        "uk": ["Що це було?"],
        "zh": ["我喜欢用 iPhone。"],
        "ja": ["今日は会議です。"],
        "el": ["λόγος"],
        "am": ["ሰላም"],
    }.items(),
)
def test_an_ordinary_sentence_is_identified(language, texts):
    assert {text: identify(text) for text in texts} == dict.fromkeys(texts, language)


@pytest.mark.parametrize(
    "text",
    [
        "Hi.",
        "Die hard.",
        "No problem.",
        "Déjà vu.",
        "Café au lait, please.",
        "Hola means hello.",
        "Angela Merkel met François Hollande.",
        "Zoë Müller visited Köln.",
        "Ludwig van Beethoven",
        "Hi José Gutiérrez de la Concha, call me.",
        "Uganda\nRégion chinoise de Macao\nSt Kitts\nMarquesas",
        "Ruud de Rooij wins in Aruba.",
        "Los Angeles, San Diego, Las Vegas",
        "Pasta, pizza, lasagne, tiramisu",
        "Crème brûlée, pain au chocolat, café au lait",
        "for i in range(10): print(i)",
        "def den(der, die): return der",
        "sudo apt install -y libde265-dev",
        "https://www.example.de/das/ist/nicht/gut",
        "1, 2, 3",
        "95 µm",
        "95 μm",
        "α = 0.05",
        "Julio Domingo, 5 Mayo Clinic.",
        "Guy Montag reads 451 books.",
        "Soy sauce, 2 tbsp",
    ],
)
def test_names_lists_code_and_short_english_are_no_other_language(text):
    assert identify(text) in ("en", None)


@pytest.mark.parametrize(
    ("text", "language"),
    {
        "Montag, 3. Mai ist frei.": "de",
        "Termin: 31.12.2027 um 14:30 Uhr.": "de",
        "Bitte warten.": "de",
        "Lundi 1er mars 2027.": "fr",
        "Hace -5 grados.": "es",
    }.items(),
)
def test_a_short_phrase_is_identified_by_its_words(text, language):
    assert identify(text) == language


def test_plain_english_needs_no_model_and_nor_does_reading_a_surveyed_text(monkeypatch):
    monkeypatch.setattr(identification, "common_identifier", lambda: pytest.fail("It was loaded."))
    for text in ("Hi.", "Hello there.", f"{ENGLISH} Rain hammered against broken windows."):
        tracker = LanguageTracker(["en"])
        assert {language for _, language in tracker.survey(text)} == {"en"}
    # The lexicon and SSML can bring in words that the survey did not see.
    assert tracker.language_of_words("Сьогодні ввечері ми їдемо") == "uk"
    later = ["我喜欢你。", "今日は会議です。", "今日は会議ですから、東京には行きません。", GERMAN]
    assert list(map(tracker.language_of, later)) == ["zh", "ja", "ja", "en"]


def languages_of(sentences, separator="\n\n", own=("en",), given=""):
    tracker = LanguageTracker(own, given)
    foreseen = {language for _, language in tracker.survey(separator.join(sentences))}
    found = [tracker.language_of(sentence) for sentence in sentences]
    assert foreseen.issuperset(found)
    return found


def test_a_document_is_followed_from_paragraph_to_paragraph():
    sentences = [ENGLISH, "Angela Merkel", GERMAN, "Vielen Dank.", FRENCH, "Привет.", ENGLISH]
    assert languages_of(sentences) == ["en", "en", "de", "de", "fr", "ru", "en"]


def test_a_short_phrase_does_not_change_a_texts_language():
    assert languages_of([ENGLISH, "Chili con carne.", "Guten Morgen!"], " ") == ["en"] * 3
    assert languages_of(["Einleitung", GERMAN, "OK.", "Download now!"]) == ["de"] * 4


def test_kanji_alone_stay_japanese_and_a_short_sentence_stays_ukrainian():
    assert languages_of(["今日は会議です。", "東京。"]) == ["ja", "ja"]
    assert languages_of(["Сьогодні ввечері ми їдемо до Києва.", "Так."]) == ["uk", "uk"]


def test_the_callers_language_holds_for_its_script_only():
    assert languages_of([GERMAN, "Привет.", ENGLISH], given="fr") == ["fr", "ru", "fr"]


def test_a_reply_starts_in_the_conversations_language_and_can_leave_it():
    tracker = LanguageTracker(["en"])
    tracker.expect(["Ja.", GERMAN])
    assert [tracker.language_of(each) for each in ("Gerne,", "Sorry, I can't.")] == ["de", "en"]
