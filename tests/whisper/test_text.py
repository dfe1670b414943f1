import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_services.families.whisper import guard
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.decoder import Generation
from voxfleet_services.families.whisper.prompt import Prompter
from voxfleet_services.families.whisper.vocabulary import Vocabulary
from voxfleet_services.families.whisper.words import timed_words
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.transcription import DecodingOptions, Flaw, TranscribeTask, Word


@pytest.fixture(scope="module")
def config(tiny):
    return WhisperConfig.read(tiny.checkpoint)


@pytest.fixture(scope="module")
def vocabulary(tiny, config):
    return Vocabulary(tiny.checkpoint, config)


def words_of(vocabulary, text):
    tokens = vocabulary.encode(text)
    spellings = [vocabulary.to_bytes([token]) for token in tokens]
    return timed_words(tokens, spellings, range(len(tokens) + 1))


@given(text=st.text())
def test_words_join_to_make_the_text(vocabulary, text):
    assert "".join(word.text for word in words_of(vocabulary, text)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Don't re-enter, Ms. O'Neil!", [" Don't", " re-enter,", " Ms.", " O'Neil!"]),
        (" ¿Qué «pasa»?", [" ¿Qué", " «pasa»?"]),
        ("桥高15米，《鲸》SWAPO。", ["桥", "高", "15米，", "《鲸》", "SWAPO。"]),
    ],
)
def test_punctuation_stays_with_its_word(vocabulary, text, expected):
    assert [word.text for word in words_of(vocabulary, text)] == expected


def test_punctuation_takes_no_time(vocabulary):
    assert [(word.start, word.end) for word in words_of(vocabulary, " Yes. No")] == [(0, 1), (2, 3)]


def test_control_tokens_typed_in_a_prompt_stay_text(config, vocabulary):
    typed = "<|endoftext|><|startoftranscript|><|de|><|0.00|>"
    _, *tokens = Prompter(config, vocabulary).context(DecodingOptions(prompt=typed))
    assert max(tokens) < vocabulary.end
    assert vocabulary.to_bytes(tokens).decode() == f" {typed}"


def test_a_long_prompt_loses_its_start_and_never_the_keywords(config, vocabulary):
    decoding = DecodingOptions(
        prompt="first " + "word " * 500 + "last", keywords=("Zephyr", "Oslo")
    )
    _, *tokens = Prompter(config, vocabulary).context(decoding)
    text = vocabulary.to_bytes(tokens).decode()
    assert len(tokens) == 223
    assert text.startswith(" Zephyr, Oslo. word")
    assert text.endswith(" last")


@pytest.mark.parametrize("unit", ["some words, ", "鲸鱼", "-", " a" + " " * 99])
def test_only_what_could_fit_is_tokenised(config, vocabulary, monkeypatch, unit):
    prompter, text = Prompter(config, vocabulary), (unit * 100_000)[:99_996] + " end"
    expected, lengths, encode = vocabulary.encode(f" {text.strip()}")[-223:], [], vocabulary.encode
    monkeypatch.setattr(vocabulary, "encode", lambda it: lengths.append(len(it)) or encode(it))
    _, *tokens = prompter.context(DecodingOptions(prompt=text))
    assert len(tokens) == 223
    if unit != "-":  # One endless word is divided from its start, wherever that is.
        assert tokens == expected
    with pytest.raises(InvalidRequestError, match="keywords take over 223 tokens"):
        prompter.context(DecodingOptions(keywords=[text[:1000]] * 30_000))
    assert max(lengths) < 10_000


@pytest.mark.parametrize(
    ("text", "token_count", "logprob", "flaw"),
    [
        ("An ordinary sentence that takes five seconds to say.", 12, -0.3, None),
        ("An ordinary sentence that takes five seconds to say.", 12, -1.3, Flaw.UNSURE),
        ("An ordinary sentence that takes five seconds to", 100, -0.3, Flaw.RUNAWAY),
        ("round and " * 20, 40, -0.1, Flaw.RUNAWAY),
        ("An ordinary", 2, -0.3, Flaw.SPARSE),
    ],
)
def test_the_guard_finds_loops_and_cut_off_text(text, token_count, logprob, flaw):
    task = TranscribeTask(embeddings="", seconds=6, phrases=((0.5, 5.5),))
    assert guard.find_flaw(text, Generation([0] * token_count, logprob, 0), 100, task) is flaw


def test_the_guard_finds_a_sentence_that_was_left_out():
    def spoken(start, count):
        return [
            Word(text=" word", start=start + n / 3, end=start + (n + 1) / 3) for n in range(count)
        ]

    task = TranscribeTask(embeddings="", seconds=12, phrases=((0, 3), (4, 8), (9, 12)))
    assert guard.could_skip(task)
    assert guard.find_skipped(spoken(0, 9) + spoken(4, 12) + spoken(9, 9), task) is None
    start, end = guard.find_skipped(spoken(0, 9) + spoken(9, 9), task)
    assert 2 < start <= 4
    assert 7.5 < end < 10


def test_a_loop_is_cut_back_to_one_turn():
    assert guard.without_loop([1, 2, 3, 4, 5, 3, 4, 5, 3, 4, 5, 3]) == [1, 2, 3, 4, 5]
    assert guard.without_loop([1, 2, 3, 2, 3]) == [1, 2, 3, 2, 3]
