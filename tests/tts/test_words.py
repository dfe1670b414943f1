import numpy as np
import pytest

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.tts.frontend.chunks import TextChunk, WrittenWord
from voxfleet_gateway.tts.words import estimate_words, time_words
from voxfleet_shared.speech import TimedSpan

# "$5 a—b &", where the last word is not spoken.
WORDS = [("$5", 0, 0, 12), ("a—", 3, 13, 15), ("b", 5, 15, 16), ("&", 7, 17, 18)]
CHUNK = TextChunk("five dollars a-b &", words=tuple(WrittenWord(*each) for each in WORDS))
SPANS = [
    TimedSpan(start=start, end=end, start_s=start_s, end_s=end_s)
    for start, end, start_s, end_s in [(0, 4, 0.2, 0.4), (5, 12, 0.5, 1), (13, 16, 1, 1.6)]
]


def times(words):
    return np.array([(word.start, word.end) for word in words.words])


def test_a_word_takes_all_of_its_spans_and_shares_one_by_width():
    words = time_words(CHUNK, SPANS, stretch=2)
    assert [(word.word, word.offset) for word in words.words] == [each[:2] for each in WORDS]
    assert times(words) * 2 == pytest.approx(np.array([(0.2, 1), (1, 1.4), (1.4, 1.6), (1.6, 1.6)]))


def test_placed_words_never_start_before_the_last_one_ended():
    placed = time_words(CHUNK, SPANS).placed(start_s=10, earliest_s=10.5)
    assert times(placed)[:2] == pytest.approx(np.array([(10.5, 11), (11, 11.4)]))


def test_estimated_words_cover_only_the_sound():
    silence, sound = np.zeros(OUTPUT_RATE, np.float32), np.ones(OUTPUT_RATE, np.float32)
    estimated = times(estimate_words(CHUNK, [silence, sound, sound, silence]))
    assert (estimated[0, 0], estimated[-1, 1]) == pytest.approx((1, 3))
    assert estimated[0, 1] == pytest.approx(1 + 2 * 12 / 16)
