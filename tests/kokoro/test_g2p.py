"""Text to Kokoro's phonemes."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.kokoro import kokoro_folder
from voxfleet_services.families.kokoro.alphabet import from_ipa
from voxfleet_services.families.kokoro.g2p import phonemise
from voxfleet_shared.speech import Pronunciation

LOCALES = ("en-us", "en-gb", "es", "fr", "hi", "it", "pt-br", "zh")


def said(text, locale="en-us", pronunciations=()):
    return "".join(each.symbol for each in phonemise(text, locale, pronunciations))


def by_word(text, locale="en-us", pronunciations=()):
    sounds = [each for each in phonemise(text, locale, pronunciations) if each.word]
    return [
        (text[word.start : word.end], "".join(each.symbol for each in own))
        for word, own in itertools.groupby(sounds, lambda each: each.word)
    ]


@pytest.mark.parametrize(
    ("text", "phonemes"),
    [
        ("the cat, the apple", "ðə kˈæt, ði ˈæpᵊl"),
        ("to go to England", "tə ɡˌO tʊ ˈɪŋɡlənd"),
        ('She said "yes" - twice...', "ʃˌi sˈɛd “jˈɛs” — twˈIs…"),
        ("A cat ate vitamin A", "ɐ kˈæt ˈAt vˈITəmən ˈA"),
        ("the FBI’s GPUs", "ði ˌɛfbˌiˈIz ʤˌipˌijˈuz"),
        ("NASA and the US", "nˈæsə ænd ðə jˌuˈɛs"),
        ("at 3 p.m.", "æt θɹˈi pˌiˈɛm."),
        ("Nguyen's", "nˈujɛnz"),
        ("the U.K.’s Ph.D.", "ðə jˌukˈAz pˌiˌAʧdˈi."),
        ("hopin' to get 'em", "hˈOpɪn tə ɡɛt əm"),
        ("a 'thin' coat", "ɐ θˈɪn kˈOt"),
        ("Shh, sooo goood", "ʃ, sˌO ɡˈʊd"),
        ("Zürich lamé", "zˈuɹɪk læmˈA"),
        ("JSON, YAML, ONNX", "ʤˈAsˈɑn, jˈæməl, ˌOˌɛnˌɛnˈɛks"),
    ],
)
def test_english(text, phonemes):
    assert said(text) == phonemes


@pytest.mark.parametrize("word", ["www", "xviii", "xxx"])
def test_repeated_letters_that_count_are_kept(word):
    assert said(word) not in (said(word[:-1]), said(word[:-2]))


@pytest.mark.parametrize("ipa", ["日本", "ˈ", "T AH0"])
def test_a_pronunciation_that_has_no_sounds_leaves_its_text_to_be_read(ipa):
    assert said("cat", pronunciations=[Pronunciation(start=0, end=3, ipa=ipa)]) == said("cat")


def test_british_voices_have_their_own_dictionary():
    assert said("The water tomato", "en-gb") == "ðə wˈɔːtə təmˈɑːtQ"
    assert said("read-only", "en-gb") == "ɹˈiːd ˈQnli"
    assert said("The water tomato") == "ðə wˈɔTəɹ təmˈATO"


@pytest.mark.parametrize(
    ("text", "phonemes"),
    [
        ("I will *read* it.", "ɹˈid"),
        ("Did you *read* it?", "ɹˈid"),
        ("They *read* every night.", "ɹˈid"),
        ("Have you *read* it?", "ɹˈɛd"),
        ("She *read* the letter.", "ɹˈɛd"),
        ("We *read* it yesterday.", "ɹˈɛd"),
        ("Where do you *live*?", "lˈɪv"),
        ("My sister *lives* in Rome.", "lˈɪvz"),
        ("I have *lived* here.", "lˈɪvd"),
        ("It was a *live* show.", "lˈIv"),
        ("Belts save *lives* in a crash.", "lˈIvz"),
        ("*Record* the call.", "ɹəkˈɔɹd"),
        ("They announced *record* profits.", "ɹˈɛkəɹd"),
        ("The *lead* pipe burst.", "lˈɛd"),
        ("The *lead* singer left.", "lˈid"),
        ("It can *lead* to arsenic poisoning.", "lˈid"),
        ("The *wind* blew.", "wˈɪnd"),
        ("Don't *wind* the clock.", "wˈInd"),
        ("He *wound* up in Ohio.", "wˈWnd"),
        ("The *wound* healed.", "wˈund"),
        ("I *used* to swim.", "jˈust"),
        ("I am *used* to the cold.", "jˈust"),
        ("It is *used* to cut glass.", "jˈuzd"),
        ("It is still in *use*.", "jˈus"),
        ("Many people *use* trains.", "jˈuz"),
        ("The team rarely *uses* paper.", "jˈuzᵻz"),
        ("They are *estimates*.", "ˈɛstəməts"),
        ("Please *close* it.", "klˈOz"),
        ("She is a *close* friend.", "klˈOs"),
        ("Wait a *minute*.", "mˈɪnət"),
        ("It needs a *minute* amount.", "mInˈut"),
        ("HELP *US* NOW", "ˈʌs"),
        ("CALL THE *US* EMBASSY", "jˌuˈɛs"),
        ("I *AM* here.", "ˈæm"),
        ("I will *re-read* it.", "ɹˌiɹˈid"),
        ("She *re-read* it.", "ɹˌiɹˈɛd"),
        ("The *houses* fell.", "hˈWzᵻz"),
    ],
)
def test_heteronyms(text, phonemes):
    at = next(at for at, word in enumerate(text.split()) if "*" in word)
    assert by_word(text.replace("*", ""))[at][1] == phonemes


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("5 < 7", "five less than seven"),
        ("-2", "minus two"),
        ("$1 & £3", "one dollar and three pounds"),
        ("3–4", "three to four"),
        ("x²", "x squared"),
        ("example.com", "example dot com"),
        ("1984", "nineteen eighty four"),
    ],
)
def test_digits_and_symbols_are_read(text, words):
    def unstressed(phonemes):
        return phonemes.translate(str.maketrans("ᵊ", "ə", "ˈˌ "))

    assert unstressed(said(text)) == unstressed(said(words))


@pytest.mark.parametrize(
    ("ipa", "locale", "phonemes"),
    [
        ("/təˈmeɪ.toʊ/", "en-us", "təmˈAtO"),
        ("təˈmɑːtəʊ", "en-gb", "təmˈɑːtQ"),
        ("ˈt͡ʃɝtʃ", "en-us", "ʧˈɜɹʧ"),
        ("'gre:n", "en-us", "ɡɹˈAn"),
        ("ˈbʌtn̩", "en-us", "bˈʌtᵊn"),
        ("ˈpero", "es", "pˈero"),
    ],
)
def test_ordinary_ipa_becomes_kokoros(ipa, locale, phonemes):
    assert from_ipa(ipa, locale) == phonemes


@pytest.mark.parametrize("locale", LOCALES)
def test_a_pronunciation_replaces_its_words_and_no_others(locale):
    text = "Lima, N. Y. C., Lima."
    given_ipa = [Pronunciation(start=6, end=14, ipa="ˈnɛpi")]
    first, middle, last = by_word(text, locale, given_ipa)
    assert middle == ("N. Y. C.", "nˈɛpi")
    assert first[1] == last[1] == said("Lima", locale)
    assert said(text, locale, given_ipa).count(".") == 1


def test_words_that_espeak_joins_or_splits_keep_their_own_phonemes():
    assert by_word("Les amis ont 21 ans.", "fr") == [
        ("Les", "lez"),
        ("amis", "amˈiʲ"),
        ("ont", "ˈɔ̃"),
        ("21", "vɛ̃teˈœ̃"),
        ("ans.", "ˈɑ̃"),
    ]


def test_mandarin_reads_a_character_by_its_word():
    assert said("银行，行走。", "zh") == "i↗nxa↗ŋ, ɕi↗ŋʦou↓."
    assert by_word("银行", "zh") == [("银", "i↗n"), ("行", "xa↗ŋ")]
    assert said("2024年有305.5%", "zh") == said("二零二四年有百分之三百零五点五", "zh")
    assert said("我用iPhone", "zh").endswith(said("iPhone"))


@pytest.mark.parametrize(
    ("locale", "text"),
    [
        ("en-us", "Llanelli's Zorblatt button, loch Bach croissant 12%"),
        ("en-gb", "Llanelli's Zorblatt button, loch Bach croissant 12%"),
        ("es", "¿El niño llegó con 8 perros y jamón?"),
        ("fr", "« Un œuf, huit agneaux et du vin ! »"),
        ("hi", "नमस्ते, भारत में ढाई लाख घोड़े हैं।"),
        ("it", "Gli gnocchi, mezzo sciocco e la pizza."),
        ("pt-br", "Não, o filho tem põe bom rádio também."),
        ("zh", "他说：“这是日子，学习词儿。”"),
    ],
)
def test_every_symbol_is_one_that_the_model_has(locale, text):
    known = json.loads((kokoro_folder() / "tokenizer.json").read_bytes())["model"]["vocab"]
    assert set(said(text, locale)) <= known.keys()


@given(
    st.text(st.sampled_from("  aAIsß'-.,$1٣²\"(é\u0301你〇あन。\x01[😀_Ж"), max_size=16),
    st.sampled_from(LOCALES),
)
def test_any_text_gives_its_words_in_order(text, locale):
    words = [each.word for each in phonemise(text, locale) if each.word]
    assert words == sorted(words)


@pytest.mark.parametrize("locale", ["en-us", "fr"])
def test_a_long_word_or_number_is_read_to_its_end(locale):
    assert said("ba" * 200 + "zu", locale).count("b") == 200
    assert said("7" * 300, locale).count("s") == 300


def test_threads_do_not_take_each_others_language():
    cases = [("la table de 12 chats", locale) for locale in ("fr", "es", "it")] * 60
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda case: said(*case), cases)) == [said(*case) for case in cases]
