import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_services.families.whisper import failures
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.decoder import DecodingResult
from voxfleet_services.families.whisper.language import DetectedLanguage
from voxfleet_services.families.whisper.prompting import merge_prompted, unheard_words
from voxfleet_services.families.whisper.timing import group_into_words
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.transcription import DecodingFailure, DecodingOptions, TranscribeTask, Word


@pytest.fixture(scope="module")
def config(tiny):
    return WhisperConfig.read(tiny.checkpoint)


@pytest.fixture(scope="module")
def tokenizer(tiny, config):
    return WhisperTokenizer(tiny.checkpoint, config)


def timed_words(tokenizer, text):
    tokens = tokenizer.encode(text)
    spellings = [tokenizer.to_bytes([token]) for token in tokens]
    return group_into_words(tokens, spellings, range(len(tokens) + 1))


@given(text=st.text())
def test_words_join_to_make_the_text(tokenizer, text):
    assert "".join(word.text for word in timed_words(tokenizer, text)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Don't re-enter, Ms. O'Neil!", [" Don't", " re-enter,", " Ms.", " O'Neil!"]),
        (" ¿Qué «pasa»?", [" ¿Qué", " «pasa»?"]),
        ("桥高15米，《鲸》SWAPO。", ["桥", "高", "15米，", "《鲸》", "SWAPO。"]),
    ],
)
def test_punctuation_stays_with_its_word(tokenizer, text, expected):
    assert [word.text for word in timed_words(tokenizer, text)] == expected


def test_punctuation_takes_no_time(tokenizer):
    assert [(word.start, word.end) for word in timed_words(tokenizer, " Yes. No")] == [
        (0, 1),
        (2, 3),
    ]


def test_special_tokens_typed_in_a_prompt_stay_text(tokenizer):
    typed = "<|endoftext|><|startoftranscript|><|de|><|0.00|>"
    _, *tokens = tokenizer.previous_text(DecodingOptions(prompt=typed))
    assert max(tokens) < tokenizer.eot
    assert tokenizer.to_bytes(tokens).decode() == f" {typed}"


def test_a_long_prompt_loses_its_start_and_never_the_keywords(tokenizer):
    decoding = DecodingOptions(
        prompt="first " + "word " * 500 + "last", keywords=("Zephyr", "Oslo")
    )
    _, *tokens = tokenizer.previous_text(decoding)
    text = tokenizer.to_bytes(tokens).decode()
    assert len(tokens) == 223
    assert text.startswith(" Zephyr, Oslo. word")
    assert text.endswith(" last")


def test_keywords_that_may_be_dropped_are_taken_in_order_while_they_fit(tokenizer):
    terms = [f"term{n}" for n in range(999)]
    decoding = DecodingOptions(keywords=["鲸" * 999, *terms], may_drop_keywords=True)
    kept = tokenizer.kept_keywords(decoding)
    assert kept == terms[: len(kept)]
    assert tokenizer.previous_text(decoding) == tokenizer.previous_text(
        DecodingOptions(keywords=kept)
    )
    with pytest.raises(InvalidRequestError):
        tokenizer.previous_text(DecodingOptions(keywords=terms[: len(kept) + 1]))


@pytest.mark.parametrize("unit", ["some words, ", "鲸鱼", "-", " a" + " " * 99])
def test_only_what_could_fit_is_tokenised(tokenizer, monkeypatch, unit):
    text = (unit * 100_000)[:99_996] + " end"
    expected, lengths, encode = tokenizer.encode(f" {text.strip()}")[-223:], [], tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda it: lengths.append(len(it)) or encode(it))
    _, *tokens = tokenizer.previous_text(DecodingOptions(prompt=text))
    assert len(tokens) == 223
    if unit != "-":  # One endless word is divided from its start, wherever that is.
        assert tokens == expected
    with pytest.raises(InvalidRequestError, match="keywords take over 223 tokens"):
        tokenizer.previous_text(DecodingOptions(keywords=[text[:1000]] * 30_000))
    assert max(lengths) < 10_000


@pytest.mark.parametrize(
    ("text", "token_count", "logprob", "failure"),
    [
        ("An ordinary sentence that takes five seconds to say.", 12, -0.3, None),
        (
            "An ordinary sentence that takes five seconds to say.",
            12,
            -1.3,
            DecodingFailure.LOW_CONFIDENCE,
        ),
        ("An ordinary sentence that takes five seconds to", 100, -0.3, DecodingFailure.REPETITION),
        ("round and " * 20, 40, -0.1, DecodingFailure.REPETITION),
        ("An ordinary", 2, -0.3, DecodingFailure.SPARSE),
        ("$2.4 million, call 555-0142.", 12, -0.3, None),
    ],
)
def test_repetition_and_cut_off_text_are_failures(text, token_count, logprob, failure):
    task = TranscribeTask(embeddings="", seconds=6, phrases=((0.5, 5.5),))
    assert (
        failures.find_failure(text, DecodingResult([0] * token_count, logprob, 0), 100, task)
        is failure
    )


def test_a_skipped_sentence_is_found():
    def spoken(start, count):
        return [
            Word(text=" word", start=start + n / 3, end=start + (n + 1) / 3) for n in range(count)
        ]

    task = TranscribeTask(embeddings="", seconds=12, phrases=((0, 3), (4, 8), (9, 12)))
    assert failures.could_skip(task)
    assert failures.find_skipped(spoken(0, 9) + spoken(4, 12) + spoken(9, 9), task) is None
    start, end = failures.find_skipped(spoken(0, 9) + spoken(9, 9), task)
    assert 2 < start <= 4
    assert 7.5 < end < 10


def test_a_number_is_not_taken_for_skipped_speech():
    task = TranscribeTask(embeddings="", seconds=4, phrases=((0, 4),))
    assert failures.find_skipped([Word(text=" 555-0142", start=0, end=4)], task) is None


@pytest.mark.parametrize(
    ("plain", "prompted", "expected"),
    [
        ("Let me see how I begin.", "How I begin.", None),
        ("So old that she fell.", "So old. So old that she fell.", None),
        ("Detain him on some pretext now.", "I'm not sure if he is able now.", None),
        ("Who saw him.", "The princess who saw him.", None),
        ("", "Jaxon.", None),
        ("Then at last I met Jackson.", "I met Jaxon.", "Then at last I met Jaxon."),
        ("I use cube control daily.", "I use kubectl daily.", "I use kubectl daily."),
        ("It is twenty five thousand four.", "It is 25,004.", "It is 25,004."),
        ("I think so.", "I, um, think so.", "I, um, think so."),
        ("Ovo je moja nova kuća.", "Ово је моја нова кућа.", "Ово је моја нова кућа."),
    ],
)
def test_a_prompt_changes_how_words_are_written_but_not_which(tokenizer, plain, prompted, expected):
    heard, written = (timed_words(tokenizer, it and f" {it}") for it in (plain, prompted))
    merged = merge_prompted(heard, written, "Um, the princess and Jaxon use kubectl.")
    assert "".join(word.text for word in merged).strip() == (expected or plain)


def test_a_prompt_is_reduced_to_the_words_that_were_not_heard():
    assert unheard_words(" I met Jackson, today.", "I met Jaxon and Jaxon today") == "Jaxon, and."


@pytest.mark.parametrize(
    ("own", "english", "is_english"),
    [
        (-1.05, -0.47, True),
        (None, -0.4, True),
        (-1, None, True),
        (-0.3, None, False),
        (-0.5, -0.5, False),
    ],
)
def test_a_doubtful_language_must_score_as_well_as_english(own, english, is_english):
    detected = DetectedLanguage("de", 0.56, english_probability=0.36)
    assert detected.may_be_english
    assert bool(detected.as_english(own, english)) is is_english


def test_repetition_is_trimmed_to_one_copy():
    assert failures.trim_repetition([1, 2, 3, 4, 5, 3, 4, 5, 3, 4, 5, 3]) == [1, 2, 3, 4, 5]
    assert failures.trim_repetition([1, 2, 3, 2, 3]) == [1, 2, 3, 2, 3]
