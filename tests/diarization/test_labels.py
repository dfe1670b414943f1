"""Clustering and linking at lengths that recordings would make slow, on synthetic embeddings."""

import base64
from dataclasses import replace

import numpy as np
import pytest

from tests.asr.test_transcripts import passage, spaced, transcript
from tests.support.audio import speak
from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.diarization.centroids import Centroid
from voxfleet_gateway.asr.diarization.clustering import AgglomerativeClusterer
from voxfleet_gateway.asr.diarization.embeddings import (
    EmbeddedPassage,
    EmbeddedUtterance,
    SpeechLevel,
)
from voxfleet_gateway.asr.diarization.labelling import (
    ClusteringLabeller,
    LinkingLabeller,
)
from voxfleet_gateway.asr.diarization.naming import LabelAllocator
from voxfleet_gateway.asr.diarization.thresholds import SpeakerThresholds, Threshold
from voxfleet_gateway.asr.diarization.turns import rename_speakers, split_turns
from voxfleet_gateway.asr.diarization.utterances import (
    Segment,
    find_utterances,
    near_speech,
    sliding_spans,
)
from voxfleet_gateway.asr.formats import FormatOptions, render
from voxfleet_gateway.asr.request import SpeakerHints
from voxfleet_gateway.asr.subtitles import to_srt, to_vtt
from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_gateway.asr.words import estimate_words, skip_pauses
from voxfleet_gateway.audio.vad import FRAME_SAMPLES
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.messages import SpeakerCalibration

THRESHOLDS = SpeakerThresholds(*map(Threshold, (0.91, 0.8, 0.85, 0.95)))
SPEAKERS = np.abs(np.random.default_rng(0).normal(size=(12, 256)))
CLEAR = SpeechLevel(energy=1, seconds=1)


def embedded(at, *speakers, label=None, window=0, level=CLEAR):
    """An utterance of 4 s from each of the speakers, without a pause between them."""
    text = passage(spaced(" ".join(["word"] * 10 * len(speakers))), step=0.4, at=at * 250)
    spans = sliding_spans(text.words[0].start, text.words[-1].end, 1.6, 0.5)
    owners = np.array(speakers)[((spans.mean(axis=1) - spans[0, 0]) // 4).astype(int)]
    noise = np.random.default_rng(at + 1).normal(size=(len(spans) + 1, 256))
    embeddings = SPEAKERS[owners] + 0.5 * noise[1:] + 0.25 * noise[0]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    extent = spans[0, 0], spans[-1, 1]
    utterance = EmbeddedUtterance(text.words, extent, spans, embeddings=embeddings)
    return EmbeddedPassage(replace(text, speaker=label), [utterance], (), level, window)


def turns(kind, *batches, known=None, **hints):
    labeller = kind(THRESHOLDS, SpeakerHints(**hints), LabelAllocator(THRESHOLDS, known or {}))
    found = []
    for batch in batches:
        for each in batch:
            labeller.add(each)
        found += labeller.label(batch, is_last=batch is batches[-1])
    return found


def labels(*arguments, **options):
    return [each.speaker for each in turns(*arguments, **options)]


def test_labels_hold_for_an_hour_whether_streamed_or_not():
    speakers = [at % 3 for at in range(440)] + [3, 0] * 4 + [at % 12 for at in range(36)]
    talk = [embedded(at, speaker) for at, speaker in enumerate(speakers)]
    expected = ["ABCDEFGHIJKL"[speaker] for speaker in speakers]
    assert labels(ClusteringLabeller, talk) == expected
    assert (
        labels(ClusteringLabeller, *(talk[at : at + 8] for at in range(0, 448, 8)))
        == expected[:448]
    )


def long_utterances(rows):
    spans = sliding_spans(0, 4, 1.6, 0.5)
    return [Centroid.of(np.tile(row, (len(spans), 1)), spans) for row in rows]


@pytest.mark.parametrize(
    ("stranger", "turns", "count"), [(0.55, 10, 2), (0.8, 10, 3), (0.55, 1, 3)]
)
def test_a_second_tone_is_a_speaker_unless_the_main_speakers_differ_more(stranger, turns, count):
    cosines = [[1, 0.86, stranger], [0.86, 1, stranger], [stranger, stranger, 1]]
    *tones, other = long_utterances(np.linalg.cholesky(cosines))
    clusterer = AgglomerativeClusterer(THRESHOLDS.clustering)
    assert len(clusterer.cluster(tones * 10 + [other] * turns, 1, 64)) == count


@pytest.mark.parametrize(("channel", "same"), [(0, False), (1, True)])
def test_what_two_voices_owe_to_their_channel_does_not_make_them_one(channel, same):
    """They have the same part in common, inside the channel subspace or outside it."""
    axes = np.eye(32, dtype=np.int8)
    first, second = long_utterances(0.8 * axes[channel] + 0.6 * axes[2:4])
    subspace = (base64.b64encode(100 * axes[0]).decode(),)
    thresholds = SpeakerThresholds.of(SpeakerCalibration(*[(0.6, 0.5)] * 4, subspace))
    clusters = AgglomerativeClusterer(thresholds.clustering).cluster([first, second] * 9, 1, 64)
    known = LabelAllocator(thresholds, {"Ada": Centroid.sum([first] * 9)})
    voiceprint = Voiceprint(weights="", direction=first.direction, seconds=4)
    remembered = LabelAllocator(thresholds, {}, [("Ada", voiceprint)])
    assert len(clusters) == 2 - same
    for names in (known, remembered):
        assert names.identify([Centroid.sum([first] * 9)]) == {0: "Ada"}
        assert bool(names.identify([Centroid.sum([second] * 9)])) == same


@pytest.mark.parametrize(
    ("local_speakers", "pause_s", "cosine", "count"),
    [
        ((1, 1), 0, 0.82, 1),
        ((1, 2), 0, 0.82, 2),
        ((None, None), 0, 0.82, 2),
        ((1, 1), 2, 0.82, 2),
        ((1, 1), 0, 0.6, 2),
    ],
)
def test_a_line_in_another_tone_stays_with_the_speaker_who_went_on(
    local_speakers, pause_s, cosine, count
):
    utterances, extents = [], [(0, 12), (12 + pause_s, 15 + pause_s)]
    rows = np.linalg.cholesky([[1, cosine], [cosine, 1]])
    for extent, local, row in zip(extents, local_speakers, rows, strict=True):
        words, spans = estimate_words("One two.", *extent), sliding_spans(*extent, 1, 1)
        embeddings = np.tile(row, (len(spans), 1))
        utterances.append(EmbeddedUtterance(words, extent, spans, local, embeddings=embeddings))
    words = tuple(word for each in utterances for word in each.words)
    text = replace(passage(spaced("One two. One two.")), start=0, end=extent[1], words=words)
    talk = [EmbeddedPassage(text, utterances, (), CLEAR, 0)]
    assert len(set(labels(ClusteringLabeller, talk))) == count


def test_a_change_of_speaker_within_a_sentence_is_found():
    talk = [*(embedded(at, at % 2) for at in range(6)), embedded(6, 0, 1)]
    assert labels(ClusteringLabeller, talk) == list("ABAB" * 2)


def test_an_utterance_with_two_speakers_splits_into_two_centroids():
    [alone], [shared] = embedded(0, 0, 0).utterances, embedded(0, 0, 1).utterances
    assert len(alone.split(min_similarity=0.8)) == 1
    directions = np.array([centroid.direction for centroid in shared.split(min_similarity=0.8)])
    assert list((directions @ SPEAKERS.T).argmax(axis=1)) == [0, 1]


def test_a_stream_does_not_invent_the_speakers_who_are_yet_to_come():
    first, then = [embedded(at, 0) for at in range(8)], [embedded(at, 1) for at in range(8, 12)]
    assert (
        labels(ClusteringLabeller, first, then, min_speakers=2, max_speakers=2)
        == ["A"] * 8 + ["B"] * 4
    )


def test_a_models_own_labels_are_linked_across_windows():
    first = [embedded(0, 0, label="S01"), embedded(1, 1, label="S02")]
    second = [embedded(n + 2, who, label=f"S0{n + 1}", window=1) for n, who in enumerate([2, 1, 0])]
    assert labels(LinkingLabeller, first + second) == ["S01", "S02", "S03", "S02", "S01"]
    assert set(labels(LinkingLabeller, first, second, max_speakers=2)) == {"S01", "S02"}
    known = {"Ada": embedded(9, 1).utterances[0].centroid}
    assert labels(LinkingLabeller, first, second, known=known) == [
        "S01",
        "Ada",
        "S03",
        "Ada",
        "S01",
    ]


def test_a_short_enrolment_scores_like_a_long_one():
    def centroid(speaker, *times):
        return Centroid.sum([embedded(at, speaker).utterances[0].centroid for at in times])

    short, long, heard = centroid(0, 0), centroid(0, *range(1, 9)), centroid(0, 9)
    assert short.direction @ heard.direction < 0.94 < long.direction @ heard.direction
    for each in (short, long):
        fields = {"direction": each.direction.tolist(), "reliability": each.reliability}
        remembered = [("Ada", Voiceprint(weights="", seconds=each.seconds, **fields))]
        names = LabelAllocator(THRESHOLDS, {}, remembered)
        assert (names.identify([heard]), names.identify([centroid(1, 9)])) == ({0: "Ada"}, {})


def test_a_model_is_trusted_that_two_speakers_in_one_window_differ():
    assert labels(LinkingLabeller, [embedded(0, 0, label="S01"), embedded(1, 0, label="S02")]) == [
        "S01",
        "S02",
    ]


def test_background_speech_gets_no_label_but_a_quiet_speaker_does():
    def level(gain, noise):
        samples = np.pad(speak(), 16 * FRAME_SAMPLES) * gain
        samples += np.random.default_rng(0).normal(0, noise, len(samples))
        return SpeechLevel.of(AudioWindow(0, samples, ((16, len(samples) // FRAME_SAMPLES - 16),)))

    def first_label(faint, rest):
        talk = [embedded(0, 1, level=faint), *(embedded(at, 0, level=rest) for at in (1, 2))]
        return labels(ClusteringLabeller, talk)[0]

    assert first_label(level(0.02, 5e-4), level(1, 5e-4)) is None
    assert first_label(level(0.02, 1e-5), level(1, 1e-5)) == "A"
    assert first_label(level(0.02, 5e-4), level(0.02, 5e-4)) == "A"


def test_names_stay_text_in_subtitles_and_count_toward_the_width():
    spoken = transcript(replace(passage(spaced("one two three four five six")), speaker="A"))
    named = rename_speakers(spoken, {"A": "<b>R&D {x}"})
    assert "\n<v &lt;b&gt;R&amp;D {x}>one two" in to_vtt(named, CueLimits())
    cues = to_srt(named, CueLimits(columns=24, lines=1)).strip().split("\n\n")
    lines = [cue.splitlines()[2] for cue in cues]
    assert all(line.startswith("‹b›R&D (x): ") and len(line) <= 24 for line in lines)
    assert render(named, FormatOptions(TranscriptFormat.DIARIZED_JSON))["text"] == spoken.text
    assert (spoken.speakers, named.speakers) == (["A"], ["<b>R&D {x}"])


def test_an_utterance_ends_where_the_voice_changes_and_leaves_out_overlap():
    words = estimate_words("aaa bbb ccc ddd eee fff", 0, 6)
    first, second = find_utterances(
        words, [Segment(0, 3.9, 2), Segment(3.4, 6.5, 0)], [(0, 7)], 10, 10
    )
    assert [len(first.words), len(second.words)] == [4, 2]
    assert (first.spans.tolist(), second.spans.tolist()) == ([[0, 3.4]], [[3.9, 6.5]])
    assert (first.extent[0], second.extent) == (0, (3.4, 6.5))
    [whole] = find_utterances(words, [], [(0, 7)], 10, 10)
    assert whole.spans.tolist() == [[0, 6]]


def test_utterances_and_turns_part_at_the_longest_pause():
    words = (*estimate_words("One two.", 0, 1), *estimate_words("Six ten.", 4, 5))
    phrases = [(0, 1), (1.3, 1.5), (2.3, 5)]
    first, second = find_utterances(words, [Segment(0, 5, 1)], phrases, 10, 10)
    assert [*first.extent, *second.extent] == pytest.approx([0, 1.6, 2.2, 5])
    spoken = replace(passage(spaced("One two. Six ten.")), start=0, end=5, words=words)
    found = split_turns(spoken, list("AABB"), phrases)
    assert [(turn.start, turn.end) for turn in found] == [(0, 1.5), (2.3, 5)]


@pytest.mark.parametrize(
    ("opening", "segments", "lengths"),
    [
        ("But", [Segment(0, 4, 1)], [4]),
        ("Yes.", [Segment(0, 4, 1)], [1, 3]),
        ("But", [Segment(0, 0.5, 2), Segment(1, 4, 1)], [1, 3]),
        ("But", [], [1, 3]),
    ],
)
def test_a_fragment_joins_its_sentence_if_the_voice_is_the_same(opening, segments, lengths):
    words = [*estimate_words(opening, 0, 0.5), *estimate_words("We left early.", 1, 4)]
    words[1] = words[1].model_copy(update={"text": " We"})
    found = find_utterances(words, segments, [(0, 0.5), (1, 4)], 10, 10)
    assert [len(each.words) for each in found] == lengths


def test_a_turn_changes_between_utterances_and_not_one_word_later():
    [first], [second] = embedded(6, 0).utterances, embedded(7, 1).utterances
    brief = second.words[0].model_copy(update={"end": second.words[0].start + 0.05})
    second = replace(second, words=[brief, *second.words[1:]], local_speaker=1)
    first = replace(first, local_speaker=1, extent=(first.extent[0], second.extent[0]))
    both = embedded(6, 0)
    text = replace(both.passage, words=(*first.words, *second.words), end=second.extent[1])
    talk = [embedded(at, at % 2) for at in range(6)]
    talk += [replace(both, passage=text, utterances=[first, second])]
    assert [len(turn.words) for turn in turns(ClusteringLabeller, talk)] == [10] * 8


@pytest.mark.parametrize(("mutual", "count"), [(0.6, 1), (0.9, 2)])
def test_two_odd_utterances_are_a_speaker_only_if_they_resemble_each_other_most(mutual, count):
    cosines = [[1, 0.62, 0.62], [0.62, 1, mutual], [0.62, mutual, 1]]
    usual, *odd = np.linalg.cholesky(cosines)
    centroids = [Centroid.of(row[None], np.array([(0, 1.6)])) for row in [*[usual] * 20, *odd]]
    clusterer = AgglomerativeClusterer(Threshold(0.74))
    assert len(clusterer.merge(centroids, 1, 64)) == 2
    assert len(clusterer.cluster(centroids, 1, 64)) == count
    assert len(clusterer.cluster(centroids, 2, 64)) == 2


def test_a_segment_does_not_run_on_through_a_long_pause():
    found = near_speech([Segment(0, 9, 1), Segment(4, 5, 2)], [(1, 2), (2.5, 3), (7, 10)])
    assert found == [Segment(0.7, 3.3, 1), Segment(6.7, 9, 1)]


def test_a_local_speaker_means_nothing_in_the_next_passage():
    def as_local_speaker_1(each, seconds):
        [whole] = each.utterances
        words = [word for word in whole.words if word.end <= whole.words[0].start + seconds]
        spans = np.array([(words[0].start, words[-1].end)])
        utterance = EmbeddedUtterance(words, spans[0], spans, 1, embeddings=whole.embeddings[:1])
        return replace(each, passage=each.passage.part(0, len(words)), utterances=[utterance])

    talk = [embedded(at, at % 2) for at in range(6)]
    talk += [as_local_speaker_1(embedded(6, 0), 4.1), as_local_speaker_1(embedded(7, 1), 0.5)]
    assert labels(ClusteringLabeller, talk) == list("AB" * 4)


def test_estimated_words_are_kept_out_of_pauses():
    found = skip_pauses(estimate_words("one twos six ten", 0, 10), [(0, 2), (8, 10)])
    assert [word.start < 2 and word.end < 2.1 for word in found] == [True, True, False, False]
    assert found[2].start >= 7.9
