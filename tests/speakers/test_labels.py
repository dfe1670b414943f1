"""Grouping and linking at lengths that recordings would make slow, on made-up embeddings."""

from dataclasses import replace

import numpy as np
import pytest

from tests.gateway.test_transcripts import passage, spaced, transcript
from tests.support.audio import speak
from voxfleet_gateway.asr.chunking import Window
from voxfleet_gateway.asr.diarization.background import Level
from voxfleet_gateway.asr.diarization.clustering import Clusterer
from voxfleet_gateway.asr.diarization.grouping import Judge
from voxfleet_gateway.asr.diarization.labels import renamed
from voxfleet_gateway.asr.diarization.linking import Linker
from voxfleet_gateway.asr.diarization.names import Names
from voxfleet_gateway.asr.diarization.utterances import Sampled, Utterance, spans_over
from voxfleet_gateway.asr.diarization.voices import Voice
from voxfleet_gateway.asr.formats import FormatOptions, render
from voxfleet_gateway.asr.request import SpeakerHints
from voxfleet_gateway.asr.subtitles import to_srt, to_vtt
from voxfleet_gateway.asr.timing import estimated_words, skipping_pauses
from voxfleet_gateway.audio.vad import FRAME_SAMPLES
from voxfleet_gateway.schemas.transcription import CueLimits, TranscriptFormat

SAME_VOICE = 0.91
PEOPLE = np.abs(np.random.default_rng(0).normal(size=(12, 256)))
CLEAR = Level(energy=1, seconds=1)


def said(at, *people, label=None, window=0, level=CLEAR):
    """An utterance of 4 s from each of the people, without a pause between them."""
    text = passage(spaced(" ".join(["word"] * 10 * len(people))), step=0.4, at=at * 250)
    spans = spans_over(text.words[0].start, text.words[-1].end, 1.6)
    owners = np.array(people)[((spans.mean(axis=1) - spans[0, 0]) // 4).astype(int)]
    noise = np.random.default_rng(at + 1).normal(size=(len(spans) + 1, 256))
    rows = PEOPLE[owners] + 0.5 * noise[1:] + 0.25 * noise[0]
    utterance = Utterance(text.words, spans, rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return Sampled(replace(text, speaker=label), [utterance], (), level, window)


def labels(kind, *batches, known=None, **hints):
    labeller = kind(SAME_VOICE, SpeakerHints(**hints), Names(known or {}, SAME_VOICE))
    found = []
    for batch in batches:
        for each in batch:
            labeller.hear(each)
        found += labeller.labelled(batch, is_last=batch is batches[-1])
    return [each.speaker for each in found]


def test_labels_hold_for_an_hour_whether_streamed_or_not():
    people = [at % 3 for at in range(440)] + [3, 0] * 4 + [at % 12 for at in range(36)]
    talk = [said(at, person) for at, person in enumerate(people)]
    expected = ["ABCDEFGHIJKL"[person] for person in people]
    assert labels(Clusterer, talk) == expected
    assert labels(Clusterer, *(talk[at : at + 8] for at in range(0, 448, 8))) == expected[:448]


@pytest.mark.parametrize(("stranger", "count"), [(0.55, 2), (0.8, 3)])
def test_a_second_tone_is_a_person_only_where_people_sound_alike(stranger, count):
    alike = [[1, 0.86, stranger], [0.86, 1, stranger], [stranger, stranger, 1]]
    spans = spans_over(0, 4, 1.6)
    voices = [Voice.of(np.tile(row, (len(spans), 1)), spans) for row in np.linalg.cholesky(alike)]
    assert len(Judge(SAME_VOICE).people(voices * 10, 1, 64)) == count


def test_a_change_of_speaker_within_a_sentence_is_found():
    talk = [*(said(at, at % 2) for at in range(6)), said(6, 0, 1)]
    assert labels(Clusterer, talk) == list("ABAB" * 2)


def test_an_utterance_that_two_people_share_counts_as_two_voices():
    [alone], [shared] = said(0, 0, 0).utterances, said(0, 0, 1).utterances
    assert len(alone.voices(least_likeness=0.8)) == 1
    directions = np.array([voice.direction for voice in shared.voices(least_likeness=0.8)])
    assert list((directions @ PEOPLE.T).argmax(axis=1)) == [0, 1]


def test_a_stream_does_not_invent_the_speakers_who_are_yet_to_come():
    first, then = [said(at, 0) for at in range(8)], [said(at, 1) for at in range(8, 12)]
    assert labels(Clusterer, first, then, least=2, most=2) == ["A"] * 8 + ["B"] * 4


def test_a_models_own_labels_are_linked_across_windows():
    first = [said(0, 0, label="S01"), said(1, 1, label="S02")]
    second = [said(n + 2, who, label=f"S0{n + 1}", window=1) for n, who in enumerate([2, 1, 0])]
    assert labels(Linker, first + second) == ["S01", "S02", "S03", "S02", "S01"]
    assert set(labels(Linker, first, second, most=2)) == {"S01", "S02"}
    known = {"Ada": said(9, 1).utterances[0].voice}
    assert labels(Linker, first, second, known=known) == ["S01", "Ada", "S03", "Ada", "S01"]


def test_a_model_is_believed_that_two_voices_of_one_window_differ():
    assert labels(Linker, [said(0, 0, label="S01"), said(1, 0, label="S02")]) == ["S01", "S02"]


def test_faint_talk_in_noise_is_nobodys_but_a_quiet_speaker_is_somebody():
    def level(gain, noise):
        samples = np.pad(speak(), 16 * FRAME_SAMPLES) * gain
        samples += np.random.default_rng(0).normal(0, noise, len(samples))
        return Level.of(Window(0, samples, ((16, len(samples) // FRAME_SAMPLES - 16),)))

    def first_label(faint, rest):
        talk = [said(0, 1, level=faint), *(said(at, 0, level=rest) for at in (1, 2))]
        return labels(Clusterer, talk)[0]

    assert first_label(level(0.02, 5e-4), level(1, 5e-4)) is None
    assert first_label(level(0.02, 1e-5), level(1, 1e-5)) == "A"
    assert first_label(level(0.02, 5e-4), level(0.02, 5e-4)) == "A"


def test_names_stay_text_in_subtitles_and_count_toward_the_width():
    spoken = transcript(replace(passage(spaced("one two three four five six")), speaker="A"))
    named = renamed(spoken, {"A": "<b>R&D {x}"})
    assert "\n<v &lt;b&gt;R&amp;D {x}>one two" in to_vtt(named, CueLimits())
    cues = to_srt(named, CueLimits(columns=24, lines=1)).strip().split("\n\n")
    lines = [cue.splitlines()[2] for cue in cues]
    assert all(line.startswith("‹b›R&D (x): ") and len(line) <= 24 for line in lines)
    assert render(named, FormatOptions(TranscriptFormat.DIARIZED_JSON))["text"] == spoken.text
    assert (spoken.speakers, named.speakers) == (["A"], ["<b>R&D {x}"])


def test_estimated_words_are_kept_out_of_pauses():
    found = skipping_pauses(estimated_words("one twos six ten", 0, 10), [(0, 2), (8, 10)])
    assert [word.start < 2 and word.end < 2.1 for word in found] == [True, True, False, False]
    assert found[2].start >= 7.9
