"""Where cues, lines and paragraphs end, and that Markdown shows text as it was written."""

from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from voxfleet_gateway.asr.breaks import width
from voxfleet_gateway.asr.formats import FormatOptions, render
from voxfleet_gateway.asr.subtitles import to_srt
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.messages import Capability
from voxfleet_shared.text import split_words
from voxfleet_shared.transcription import DecodingOptions, Word


def said(text, at=0.0, language="en", speaker=None, pauses=()):
    """`pauses` are in seconds, by the word that they precede."""
    words = []
    for word in split_words(text):
        at += dict(pauses).get(word.strip(), 0)
        words.append(Word(text=word, start=at, end=(at := at + 0.2)))
    return Passage(text, words[0].start, at, tuple(words), speaker, language)


def transcript(*passages, **decoding):
    return Transcript(passages, passages[-1].end, DecodingOptions(**decoding))


def cues(whole, *limits):
    srt = render(whole, FormatOptions(TranscriptFormat.SRT, cue_limits=CueLimits(*limits)))
    return [block.splitlines()[2:] for block in srt.split("\n\n") if block]


def markdown(*passages):
    return render(transcript(*passages), FormatOptions(TranscriptFormat.MARKDOWN))


@pytest.mark.parametrize("lines", [1, 2, 3])
@pytest.mark.parametrize(
    ("language", "text", "phrases"),
    [
        ("en", "It was hard going you know and we had to ask Mary Smith for a ride to the station",
         ["you know", "had to ask", "Mary Smith", "a ride", "the station"]),
        ("", "She paid 300 dollars for it and then gave up on the idea of a second trip",
         ["300 dollars", "gave up", "the idea", "a second"]),
        ("de", "Wir fahren morgen mit dem Zug in die Stadt und bleiben bis zum Abend",
         ["mit dem Zug", "in die Stadt", "zum Abend"]),
        ("fr", "Est-ce que vous avez vu la maison de mon frère dans le village ?",
         ["la maison", "mon frère", "village ?"]),
        ("zh", "我们明天早上一起去图书馆学习然后回到学校参加考试",
         ["我们", "明天", "图书馆", "学习", "然后", "学校", "参加", "考试"]),
        ("ja", "私たちは明日の朝に図書館でコンピューターの勉強をします",
         ["図書館で", "明日の", "コンピューターの", "勉強を"]),
        ("th", "วันนี้อากาศดีมากเราจะไปโรงเรียนด้วยกันและกลับบ้านตอนเย็น", ["อากาศ", "เรียน", "บ้าน"]),
    ],
)  # fmt: skip
def test_phrases_stay_on_one_line_at_any_width(language, text, phrases, lines):
    for columns in range(22, 46, 3):
        found = cues(transcript(said(text, language=language)), columns, lines)
        shown = "\n".join(line for cue in found for line in cue)
        assert [phrase for phrase in phrases if phrase not in shown] == [], shown


def test_a_hesitation_or_a_windows_end_does_not_split_a_phrase():
    def hesitating(seconds, before):
        return cues(transcript(said("It was you know quite hard.", pauses={before: seconds})))

    assert hesitating(1.2, "know") == [["It was you know quite hard."]]
    assert hesitating(1.2, "quite") == [["It was you know"], ["quite hard."]]
    assert hesitating(4, "know") == [["It was you"], ["know quite hard."]]
    first, second = said("It was you", speaker="A"), said(" know hard.", 0.7, speaker="A")
    assert cues(transcript(first, second)) == [["A: It was you know hard."]]
    assert len(cues(transcript(first, replace(second, speaker="B")))) == 2


def test_a_translation_is_broken_as_english():
    spoken = said("We drove slowly along the river all night long", language="de")
    translation = transcript(spoken, capability=Capability.TRANSLATION)
    assert cues(translation) == [["We drove slowly", "along the river all night long"]]


@given(
    st.lists(st.sampled_from([" a", " you", " know,", " wonderful", "字", " Ann."]), min_size=1),
    st.builds(CueLimits, st.integers(16, 60), st.integers(1, 4), st.floats(0.5, 9)),
)
def test_any_limits_hold_with_a_speaker(texts, limits):
    text = "".join(texts)
    srt = to_srt(transcript(said(text, speaker="Bob")), limits)
    found = [block.splitlines()[2:] for block in srt.split("\n\n") if block]
    assert all(len(cue) <= limits.lines and max(map(width, cue)) <= limits.columns for cue in found)
    shown = "".join("".join(cue).removeprefix("Bob: ") for cue in found)
    assert "".join(shown.split()) == "".join(text.split())


def test_markdown_has_a_paragraph_for_each_turn():
    turns = said("Hello.", speaker="Ann"), said(" Hi.", 3671, speaker="B"), said(" Bye.", 3672)
    assert markdown(*turns) == (
        "**Ann** [00:00:00] Hello.\n\n**B** [01:01:11] Hi.\n\n[01:01:12] Bye.\n"
    )


def test_a_monologue_is_cut_into_paragraphs_at_its_long_pauses():
    sentence = " This sentence has exactly eight words in it."
    text = sentence * 7 + " Next topic." + sentence * 43
    paragraphs = markdown(said(text, pauses={"Next": 2})).split("\n\n")
    assert paragraphs[1].startswith("[00:00:13] Next topic.")
    assert all(40 < len(each.split()) < 140 and each.strip()[-1] == "." for each in paragraphs)
    assert " ".join(each[11:].strip() for each in paragraphs) == text.strip()


_SIGNS = st.text("*_`[]()<>&#!|~\\:;-+=$.\n a1", min_size=1).filter(str.strip)


@given(_SIGNS, _SIGNS)
@example("<img src=x onerror=alert(1)>", "[a](http://b.example) &amp; <b>**c**</b>\n\n# d")
def test_names_and_words_are_shown_as_text(name, text):
    parser = MarkdownIt("commonmark").enable(["strikethrough", "table"])
    _, inline, _ = parser.parse(markdown(said(text, speaker=name)))
    tokens = [each for each in inline.children if each.type != "text" or each.content]
    assert [each.type for each in tokens] == ["strong_open", "text", "strong_close", "text"]
    assert tokens[1].content == " ".join(name.split())
    assert tokens[3].content == f" [00:00:00] {' '.join(text.split())}"


def test_no_transcript_puts_a_tag_in_subrip():
    """A model writes a keyword as it was given, and a tag may span words that have no spaces."""
    assert cues(transcript(said("Use <b>this</b> if x < 5"))) == [["Use ‹b›this‹/b› if x < 5"]]
    assert cues(transcript(said("好<i>的", language="zh"))) == [["好‹i›的"]]
