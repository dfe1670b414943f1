"""Which voice reads what, with cards like Piper's and Kokoro's, and no workers."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.stub_gateway import FAST, FINE, vocoder_status
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.tts.frontend.chunker import TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.markup import outline
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_gateway.tts.voices.voice import NamedVoice, Voice, stock_voice
from voxfleet_shared.errors import InvalidRequestError

MODELS = {
    name: ServedModel(name, vocoder_status(name, **card).card)
    for name, card in {"fast": FAST, "fine": FINE}.items()
}
GERMAN, FRENCH = "Wo ist denn hier der Bahnhof?", "Nous partons dans une heure."
POLISH, GREEK = "Gdzie jest najbliższy dworzec kolejowy?", "The word λόγος means word."


def named(name, model):
    for language, voices in model.card.voices.items():
        if name in voices:
            return NamedVoice((Voice(name, model, (language,)),))
    return NamedVoice((stock_voice(name, model),), name)


def read(text, voice="alloy", model="fine", language="", lost=(), lexicon={}):  # noqa: B006
    """The pieces with their voices, and the warnings, which must all be known beforehand."""
    texts = outline(text, normalize=True).by_voice
    voices = {name: named(name or voice, MODELS[model]) for name in texts}
    selection = VoiceSelection(voices, list(MODELS.values()), language)
    selection.survey(texts, lexicon)
    while failing := [each for each in selection.voices() if each.name in lost]:
        selection.record_lost(failing[0])
    foreseen = [notice.code for notice in selection.notices]
    chunker = TextChunker(selection.language_of, lexicon=lexicon, short_start=False)
    chunks = [it for it in [*chunker.feed(text), *chunker.finish()] if isinstance(it, TextChunk)]
    pieces = [piece for chunk in chunks for piece in selection.assign(chunk)]
    assert [notice.code for notice in selection.notices] == foreseen
    return pieces, foreseen


@pytest.mark.parametrize(
    ("text", "options", "voices", "warnings"),
    [
        (FRENCH, {}, "fleur", ""),
        (FRENCH, {"model": "fast"}, "fanny", ""),
        (GERMAN, {}, "dora", ""),
        (GERMAN, {"voice": "onyx"}, "dirk", ""),
        (GERMAN, {"voice": "fable"}, "dora", ""),
        ("Hotel", {"language": "de-AT"}, "dora", ""),
        (f"Where is the station?\n\n{GERMAN}\n\n{FRENCH}", {}, "heart dora fleur", ""),
        (GERMAN, {"lost": ["dora"]}, "dirk", "voice_substituted"),
        (FRENCH, {"lost": ["fleur"]}, "fanny", "voice_substituted"),
        (GERMAN, {"lost": ["dora", "dirk"]}, "heart", "language_unsupported"),
        (POLISH, {}, "heart", "language_unsupported"),
        ("Hotel", {"language": "pl"}, "heart", "language_unsupported"),
        (GERMAN, {"voice": "bella"}, "bella", "language_mismatch"),
        ("Where is the station?", {"voice": "fleur"}, "fleur", "language_mismatch"),
        ("Taxi!", {"voice": "fleur"}, "fleur", ""),
        (f"Where is it? [voice:fleur] {FRENCH}", {"voice": "bella"}, "bella fleur", ""),
        (f"Where is it? [voice:onyx] {GERMAN}", {"voice": "bella"}, "bella dirk", ""),
        (GREEK, {}, "heart eleni heart", ""),
        (GREEK, {"voice": "bella"}, "bella eleni bella", ""),
        (GREEK, {"lost": ["eleni"]}, "heart", "text_skipped"),
        (GREEK, {"lost": ["eleni"], "lexicon": {"λόγος": "logos"}}, "heart", ""),
        ("They call it Москва there.", {"voice": "mike"}, "mike ruslan mike", ""),
        ("They call it 北京, not Москва.", {}, "heart rita", "text_skipped"),
        ("The angles α, β and π are 5 μm apart.", {}, "heart", ""),
        ('The word <phoneme ph="ni">你</phoneme> means you.', {}, "heart", ""),
        ("Я купил новый iPhone вчера.", {}, "rita", ""),
    ],
)
def test_each_part_goes_to_a_voice_that_can_read_it(text, options, voices, warnings):
    pieces, codes = read(text, **options)
    assert ([voice.name for _, voice in pieces], codes) == (voices.split(), warnings.split())


def test_long_prose_is_checked_quickly_and_to_its_end():
    prose = "“I don’t know,” she said, and went out into\nthe rain. Nobody followed!\n\n" * 1400
    read(GERMAN)  # The identifier is loaded once.
    selection = VoiceSelection({"": named("alloy", MODELS["fine"])}, list(MODELS.values()))
    start = time.process_time()
    selection.survey(outline(prose + GERMAN, normalize=True).by_voice)
    assert time.process_time() - start < 0.15
    assert [voice.name for voice in selection.voices()] == ["heart", "dora"]


def written(chunk):
    return [(word.text, chunk.text[word.start : word.end]) for word in chunk.words]


def test_a_piece_keeps_its_words_marks_and_phonemes():
    text = 'Pay $5 in Нижний Новгород, or in <phoneme ph="nis">Nice</phoneme> today.'
    before, foreign, after = (chunk for chunk, _ in read(text)[0])
    assert written(before) == [("Pay", "Pay"), ("$5", "five dollars"), ("in", "in")]
    assert (foreign.text, foreign.end) == ("Нижний Новгород,", text.index("or in"))
    [given] = after.pronunciations
    assert (after.text[given.start : given.end], after.end) == ("Nice", len(text))


def test_a_skipped_word_leaves_its_sentence_whole_and_a_skipped_sentence_takes_its_numbers():
    [(chunk, _)], _ = read("The word 你好 costs $5. 我有3个苹果。")
    assert chunk.text == "The word costs five dollars."
    assert [word for word, _ in written(chunk)] == ["The", "word", "costs", "$5."]


def test_a_text_with_nothing_to_read_is_refused():
    with pytest.raises(InvalidRequestError, match="Han script, and no model here") as caught:
        read("你好，世界。")
    assert (caught.value.param, caught.value.code) == ("voice", "unsupported_script")


@given(st.lists(st.sampled_from(["go", "λόγος", "мир", "你好", "я", ",", ".", "7", "\n\n"])))
def test_no_readable_word_is_lost_or_repeated(parts):
    text = " ".join(["Well", *parts])
    texts = outline(text, normalize=False).by_voice
    selection = VoiceSelection({"": named("alloy", MODELS["fine"])}, list(MODELS.values()))
    selection.survey(texts)
    chunker = TextChunker(selection.language_of, normalize=False)
    chunks = [it for it in [*chunker.feed(text), *chunker.finish()] if isinstance(it, TextChunk)]
    pieces = [piece for chunk in chunks for piece in selection.assign(chunk)]
    spoken = " ".join(piece.text for piece, _ in pieces)
    assert all(spoken.count(word) == text.count(word) for word in ("go", "λόγος", "мир"))
    assert all("мир" not in piece.text for piece, voice in pieces if voice.name != "rita")
    assert "你" not in spoken
    assert "你" not in text or "text_skipped" in {notice.code for notice in selection.notices}
