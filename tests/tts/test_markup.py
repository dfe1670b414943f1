"""Documents and tags: what is read, where the pauses go, and which words they map to."""

import time
import timeit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxfleet_gateway.tts.frontend.chunker import TextChunker
from voxfleet_gateway.tts.frontend.chunks import TextChunk, without_model_tags
from voxfleet_gateway.tts.frontend.markup import outline
from voxfleet_gateway.tts.frontend.pauses import Pause
from voxfleet_shared.errors import InvalidRequestError

CELL, LINE, ITEM, ROW, PARAGRAPH, AFTER_HEADING, HEADING, RULE = (
    Pause(seconds, is_structural=True) for seconds in (0.15, 0.25, 0.3, 0.4, 0.6, 0.7, 1, 1.2)
)


def run(text, size=None, **options):
    chunker, size = TextChunker(lambda *_: "en", **options), size or len(text)
    fed = [item for at in range(0, len(text), size) for item in chunker.feed(text[at : at + size])]
    return [*fed, *chunker.finish()], chunker.notices


def chunks(text, **options):
    return [item for item in run(text, **options)[0] if isinstance(item, TextChunk)]


def read(text, **options):
    """Also checks that a character at a time gives the same."""
    items, notices = run(text, **options)
    assert run(text, 1, **options) == (items, notices)
    return [item.text if isinstance(item, TextChunk) else item for item in items]


def codes(text):
    assert outline(text, True).notices == run(text)[1]
    return [notice.code for notice in outline(text, True).notices]


def words(text, **options):
    found = [(word, chunk) for chunk in chunks(text, **options) for word in chunk.words]
    assert all(text.startswith(word.text, word.offset) for word, _ in found)
    return [(word.text, chunk.text[word.start : word.end]) for word, chunk in found]


TABLE = ["Name,", CELL, "Town.", ROW, "Ann,", CELL, "Rome."]
ARTICLE = [
    *("Plan.", AFTER_HEADING, "We start.", "We go on.", PARAGRAPH, "Bring:", PARAGRAPH),
    *("Tea.", ITEM, "Cake!", HEADING, "Later.", AFTER_HEADING, "Rest.", RULE, "End."),
]


@pytest.mark.parametrize(
    "text",
    [
        "\n# Plan\nWe start. We\ngo on.\n\nBring:\n\n- Tea\n* Cake!\n"
        "## Later ##\nRest\n\n---\nEnd.\n\n",
        "# Plan {#plan}\r\n\r\nWe start. We go on.\r\n\r\nBring:\r\n\r\n"
        "+ [x] Tea\r\n  • Cake!\r\n\r\n## Later\r\nRest\r\n* * *\r\nEnd.",
        "<h1>Plan</h1><p>We start. We\n\t go on.</p><p>Bring:<ul><li>Tea<li>Cake!</ul>"
        "<h2>Later</h2>Rest<hr/>End.",
        "<HTML><BODY><H1>Plan</H1>\n\n<P>We start. We\n\n go on.<P>Bring:<UL><LI>Tea<LI>Cake!</UL>"
        "<H2>Later</H2>Rest<HR>End.</BODY></HTML>",
    ],
)
def test_the_layout_gives_graded_pauses(text):
    assert read(text) == ARTICLE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Title\n=====\nText", ["Title.", AFTER_HEADING, "Text"]),
        ("Title\n---\n\nText", ["Title.", AFTER_HEADING, "Text"]),
        ("Getting started\nRun it", ["Getting started.", ITEM, "Run it"]),
        ("**A long and bold line**\nText", ["A long and bold line.", ITEM, "Text"]),
        ("# 标题\n正文。", ["标题。", AFTER_HEADING, "正文。"]),
        ("1) Mix\na) well\u2029Then", ["one. Mix.", ITEM, "a. well.", PARAGRAPH, "Then"]),
        ("# Only", ["Only."]),
        ("1. Mix\n2. Bake", ["one. Mix.", ITEM, "two. Bake."]),
        (
            "He said:\n> Go\n> on.\n>\n> > Now.",
            ["He said:", PARAGRAPH, "Go on.", PARAGRAPH, "Now."],
        ),
        ("> [!NOTE]\n> Careful.", ["NOTE.", ITEM, "Careful."]),
        ("One.\n\n~~~\n\nTwo.", ["One.", RULE, "Two."]),
        ("It ends here.\nIt was wrapped.", ["It ends here.", "It was wrapped."]),
        ("Go on. " * 20 + "\nNext.", [*["Go on."] * 20, PARAGRAPH, "Next."]),
        ("| Name | Town |\n|:--|--:|\n| Ann | Rome |", TABLE),
        ("|Name|Town|\n|-|-|\n|Ann|Rome|\n", TABLE),
        ("Name | Town\n--- | ---\nAnn | Rome\n", TABLE),
        ("+----+----+\n| Name | Town |\n+====+====+\n| Ann | Rome |\n+----+----+", TABLE),
        ("<table><tr><th>Name</th><th>Town</th></tr><tr><td>Ann<td>Rome</table>", TABLE),
        (
            "Run:\n```bash\nmake all\n\n  echo [voice:x]\n```\nDone.",
            ["Run:", PARAGRAPH, "make all", LINE, "echo [voice:x]", PARAGRAPH, "Done."],
        ),
        ("~~~\nmake\n~~~\n<pre>a\n  <b>b</b></pre>", ["make", PARAGRAPH, "a", LINE, "b."]),
        ("One<br>two<br><br>Three<br></p>", ["One", LINE, "two.", PARAGRAPH, "Three."]),
        (
            '<ol start="4"><li>Mix<ul><li>well</li></ul></li>\n<li> <p>Bake</p></ol>',
            ["four. Mix.", ITEM, "well.", PARAGRAPH, "five. Bake."],
        ),
        ("<div align=center>\n\n# Title\n\n</div>\n\nText", ["Title.", AFTER_HEADING, "Text"]),
        ("One.\n\n[pause:0.1s]\n\n# Two", ["One.", Pause(0.1), "Two."]),
        ("One.[pause:1s][pause:2s]\n\n---", ["One.", Pause(1), Pause(2)]),
    ],
)
def test_blocks(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See [the guide][Guide] now.\n\n[guide]: https://a.b/c 'Title'", "See the guide now."),
        ("[![Build](data:image/png;base64," + "A" * 900 + ")](http://a.b) ok", "Build ok"),
        ('See [a\nlink](<x.md> "Title").', "See a link."),
        ("See [it](\n  https://a.b).", "See it."),
        ("It is so.[^a]\n\n[^a]: Mostly.", "It is so. Mostly."),
        (
            "It&rsquo;s caf&#xE9;&nbsp;<i>time</i>, un<b>believ</b>ably",
            "It’s café time, unbelievably",
        ),
        ("<a href='x?a>b' title=\"1 > 0\" download>Go</a><a href=y>on</a>", "Go on"),
        ('A<img src="data:,' + "x" * 900 + '" alt="caf&eacute; door">B', "A café door B"),
        ("A <!-- no > <p> --> b <style>p > a {}</style>c", "A b c"),
        ('<html><h1 class="a"" (x)=y>Go<a href=#a>¶</a></h1>', "Go."),
        ("<my-card a='b'>Hi</my-card> <label>there</label>", "Hi there"),
        (
            "<!DOCTYPE html><html><head><title>Tab</title><meta charset=utf-8>"
            "<script>if (a<b) x('</p>')</script></head><body x-y><x-z>Our&nbsp text",
            "Our text",
        ),
    ],
)
def test_markup_is_read_as_its_text(text, expected):
    assert " ".join(each for each in read(text) if isinstance(each, str)) == expected
    assert codes(text) == []


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("10<sup>-3</sup>, 1<sup>st</sup>, H<sub>2</sub>O, 11<sub>2</sub>", "10⁻³, 1st, H2O, 11 2"),
        ("Write to <john@example.org>.", "Write to john@example.org."),
        ("&lt;b&gt; &amp;amp; \\<i\\>", "<b> &amp; <i>"),
        ("```\n<b>&amp; [voice:x]\n```", "<b>&amp; [voice:x]"),
        ("<code>[pause:1s]</code>", "[pause:1s]"),
    ],
)
def test_what_reaches_normalisation(text, plain):
    assert outline(text, True).by_voice == {"": plain}


@pytest.mark.parametrize(
    "text",
    [
        "3 < 5 and x > 2",
        "if a<b and c>d, or a<b",
        "List<String>, Map<Object>, Option<B> and vector<int>",
        "copy <source> <output> with --voice <voice>",
        "AT&T, R&D; Q&A &c; x?a=1&copy=2",
        "The <script> tag, and <!-- too",
        "I <3 you >_<",
        "Use `<b>`, `&amp;` and `[pause:1s]` or `[voice:x]`.",
        "a[i](x), m[a][b] and [1][2] [sic] |x| a | b",
        "[John]: Hello",
        ">5 mg",
        "> 5 mg",
    ],
)
def test_prose_that_resembles_markup_loses_nothing(text):
    assert outline(text, True).by_voice == {"": text}
    assert codes(text) == []
    read(text)


@pytest.mark.parametrize(
    "text",
    [
        "---\ntitle: Notes\ntags: [a]\n---\nText.",
        "<div hidden><div>No</div>no</div><p style='display: none'>No<p>Text.",
        "<svg><text>No</text></svg>Text.<sup class='reference'><a>[1]</a></sup>",
        "<html>Text.<script>never closed",
        "[Text.][undefined]",
        "Text.<sup>1</sup>",
        '<html>Text.<a href="cut',
    ],
)
def test_skipped_text_is_reported(text):
    assert (read(text), codes(text)) == (["Text."], ["markup_skipped"])


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_any_line_ending_gives_the_same_layout(line_end):
    text = "# Plan\n\nWalk 5\nkm.\n\n- Tea\n- Cake\n\n```\n[pause:1s]\n```\nEnd.\n"
    assert read(text.replace("\n", line_end)) == read(text)
    assert (f"5{line_end}km.", "five kilometers.") in words(text.replace("\n", line_end))


def test_tags_in_indented_code_are_not_obeyed_but_those_in_an_indented_script_are():
    code = "Write this:\n\n    [voice:bob] Hi\n\n    [pause:soon]\n\nThen [voice:ann] go."
    assert outline(code, True).voices == ("ann",)
    assert "[pause:soon]." in read(code)
    assert outline("Hello.\n\n    [voice:bob] Hi\n", True).voices == ("bob",)
    assert outline("- Lines:\n\n    [voice:bob] Hi\n", True).voices == ("bob",)


@pytest.mark.parametrize(
    "text", ["| Pro | ✅ | ❌ |", "<table><tr><td>Pro</td><td>✔️</td><td>✗</td></tr></table>"]
)
def test_a_tick_or_a_cross_in_a_cell_is_an_answer(text):
    assert read(text) == ["Pro,", CELL, "yes,", CELL, "no."]


def test_a_long_url_is_read_as_one_to_its_end():
    said = " ".join(read("See https://example.org/" + "a-b/" * 100 + "?id=12 now. Go."))
    path = "a dash b slash " * 100
    assert said == f"See example dot org slash {path}question mark id equals one two now. Go."


def test_a_sign_between_spaces_does_not_join_two_words():
    assert words("Go --> home.") == [("Go -->", "Go,"), ("home.", "home.")]


def voices(text, **options):
    return [(chunk.voice, chunk.text) for chunk in chunks(text, **options)]


@pytest.mark.parametrize("normalize", [True, False])
def test_a_tag_changes_the_voice(normalize):
    text = (
        "Hi. [voice:af_bella(2)+af_sky(1)]One [Voice: Old Tom ]two.[voice:] Me.[voice:default]Too"
    )
    assert voices(text, normalize=normalize) == [
        *(("", "Hi."), ("af_bella(2)+af_sky(1)", "One"), ("Old Tom", "two.")),
        *(("", "Me."), ("", "Too")),
    ]
    assert list(outline(text, normalize).by_voice) == ["", "af_bella(2)+af_sky(1)", "Old Tom"]


def test_the_language_is_asked_for_each_voice():
    chunker = TextChunker(lambda _, voice: voice or "en")
    items = [*chunker.feed("It is [voice:de]so"), *chunker.finish()]
    assert [item.language for item in items] == ["en", "de"]


def test_voices_and_rates_nest():
    text = """<speak>A <voice name="x">b <prosody rate="50%">c <voice name='y'>d</voice>,
        <prosody rate="+20%">e</prosody> <prosody rate="fast">f</prosody></prosody></voice>.
        <prosody rate="1.5">G</prosody> h</speak>"""
    assert [(chunk.text, chunk.voice, chunk.rate) for chunk in chunks(text)] == [
        *(("A", "", 1), ("b", "x", 1), ("c", "x", 0.5), ("d,", "y", 0.5), ("e", "x", 0.6)),
        *(("f.", "x", 1.25), ("G", "", 1.5), ("h.", "", 1)),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<speak>Hello <break time="1s"/> there.</speak>', ["Hello", Pause(1), "there."]),
        ("A<break/>b<break strength='x-weak'></break>c", ["A", Pause(0.4), "b", Pause(0.1), "c"]),
        ('One<break strength="none"/>two', ["One two"]),
        ("<speak><p><s>A</s><s>b</s></p>\n<p>C</p></speak>", ["A.", "b.", PARAGRAPH, "C."]),
        ('<speak><p>A.</p><break time="50ms"/><p>B.</p></speak>', ["A.", Pause(0.05), "B."]),
        (
            '<sub alias="Doctor">Dr.</sub> Lee, <sub alias="2 km"/>.',
            ["Doctor Lee, two kilometers."],
        ),
        ('The <say-as interpret-as="ordinal"> 21 </say-as> day', ["The twenty-first day"]),
        ('<?xml version="1.0"?><speak version="1.1" xmlns="x"><![CDATA[Hi]]></speak>', ["Hi."]),
    ],
)
def test_ssml(text, expected):
    assert (read(text), codes(text)) == (expected, [])


def test_a_mark_after_an_element_stays_with_its_word():
    text = '<emphasis><prosody rate="slow">Really</prosody></emphasis>? Yes'
    assert [(chunk.text, chunk.rate) for chunk in chunks(text)] == [("Really?", 0.75), ("Yes", 1)]


def test_phonemes_mark_their_word():
    text = 'Buy 2 <phoneme alphabet="ipa" ph="pɪˈkɑːnz">pecans</phoneme>.'
    [chunk] = chunks(text, lexicon={"pecans": "nuts"})
    [(word, ipa)] = [(chunk.text[it.start : it.end], it.ipa) for it in chunk.pronunciations]
    assert (chunk.text, word, ipa) == ("Buy two pecans.", "pecans", "pɪˈkɑːnz")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("<emphasis level='strong'>It is 2</emphasis>.", "<emphasis>"),
        ("<amazon:effect name='whispered'>It is 2.</amazon:effect>", "<amazon:effect>"),
        ("<speak><audio src='a.mp3'>It is 2.</audio></speak>", "<audio>"),
        ("<prosody pitch='high'>It</prosody> is 2.", "<prosody pitch>"),
        ("<speak>It<bookmark mark='a'/>is 2.</speak>", "<bookmark>"),
        ("<voice gender='female'>It</voice> is 2.", "<voice gender>"),
        ("It <phoneme alphabet='x-sampa' ph='Iz'>is</phoneme> 2.", "not in IPA"),
        ("It is <say-as interpret-as='bleep'>2</say-as>.", 'interpret-as="bleep"'),
        ("It <sub alias='x'>is 2.", "unclosed"),
    ],
)
def test_other_ssml_is_skipped_with_a_warning(text, named):
    assert (read(text), codes(text)) == (["It is two."], ["ssml_ignored"])
    assert named in outline(text, True).notices[0].message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<break time="soon"/>', "not a valid pause"),
        ('<break time="61s"/>', "up to 60 s"),
        ('<break strength="huge"/>', "not a strength"),
        ('<break time="1s" then', "malformed"),
        ('<break time="60s"/>' * 61, "3600 s"),
        *((f'<prosody rate="{it}">a</prosody>', "not a rate") for it in ("0", "-100%", "9", "nan")),
        ('<say-as format="x">1</say-as>', "interpret-as"),
        ('<phoneme ph="">a</phoneme>', "'ph'"),
        (f'<sub alias="a">{"b" * 257}</sub>', "256 characters"),
        ('<voice name="">a</voice>', "needs a name"),
        ("[voice:never closed", "not a valid voice tag"),
        ("".join(f"[voice:v{number}]a" for number in range(17)), "up to 16"),
    ],
)
def test_invalid_markup_is_refused_unless_it_is_streamed(text, cause):
    with pytest.raises(InvalidRequestError, match=cause) as error:
        outline(f"Hi. {text}", True)
    assert error.value.param == "input"
    assert chunks(f"Hi. {text}", is_reply=True)[0].text.startswith("Hi.")


def test_without_normalisation_html_and_ssml_stay():
    text = '<p>a &amp; <strong>sql</strong><break time="x"/>[pause:1s]b</p>'
    options = {"normalize": False, "lexicon": {"sql": "sequel"}}
    kept = '<p>a &amp; <strong>sequel</strong><break time="x"/>'
    assert read(text, **options) == [kept, Pause(1), "b</p>"]
    assert without_model_tags(chunks(text, **options)[0]).text == kept
    assert outline(text, False).has_speech


def test_a_reply_keeps_its_voice_and_cannot_stall():
    text = 'A [voice:x]b <voice name="y">c</voice>.' + '[pause:50s]<break time="50s"/>' * 9
    items, notices = run(text, is_reply=True)
    assert voices(text, is_reply=True) == [("", "A b c.")]
    assert sum(item.seconds for item in items[1:]) == 60
    assert [notice.code for notice in notices] == ["voice_tag_ignored", "pauses_limited"]


@pytest.mark.parametrize(
    ("text", "kept", "removed"),
    [
        ("A <strong>big</strong> <laughter>ha</laughter>!", None, "A big ha!"),
        ("[breath] So[quick_breath]it is [vocalized-noise].", None, "So it is."),
        ("It is $<strong>5</strong>", "It is five <strong>dollars</strong>", "It is five dollars"),
        ("[laughter]", None, ""),
        ("So <strong></strong>it is", None, "So it is"),
    ],
)
def test_cosyvoice_s_tags_are_kept_for_it_alone(text, kept, removed):
    [chunk] = chunks(text, lexicon={"breath": "x"})
    plain = without_model_tags(chunk)
    assert (chunk.text, plain.text) == (kept or text, removed)
    assert [plain.text[word.start : word.end] for word in plain.words] == [
        chunk.text[word.start : word.end] for word in chunk.words
    ]


def test_a_model_s_tag_does_not_hide_the_end_of_a_sentence():
    assert read("<strong>Go.</strong> <strong>Now</strong>") == [
        "<strong>Go.</strong>",
        "<strong>Now</strong>",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('# **Hi**  "you",\n- $3.', {"Hi": "Hi", '"you",': '"you",', "$3.": "three dollars."}),
        ("[Use](a.md) sql. 😀 [pause:1s]Go", {"Use": "Use", "sql.": "see quell.", "Go": "Go"}),
        (
            "<ol><li>Caf&eacute; <b>5</b> km",
            {"Caf&eacute;": "Café", "5": "five", "km": "kilometers"},
        ),
        ('<sub alias="New York">NY</sub> <img alt="map">', {"NY": "New York", "map": "map"}),
        ("**5** km", {"5": "five", "km": "kilometers"}),
        ("他有12个，好", {"他": "他", "有": "有", "12": "十二", "个，": "个，", "好": "好"}),
    ],
)
def test_words_point_into_the_text_as_written(text, expected):
    assert words(text, lexicon={"sql": "see quell"}) == list(expected.items())


@pytest.mark.parametrize(
    "start", ["", "# ", "- ", "1. ", "**", "<p>", "a<b, ", "`", "[1] ", "R&D "]
)
def test_a_reply_s_first_sentence_is_not_held_back(start):
    chunker = TextChunker(lambda *_: "en", is_reply=True)
    assert [item for each in f"{start}Hello there. N" for item in chunker.feed(each)]


@pytest.mark.parametrize(
    "unit",
    ["<a b='", "<!--", "<script>", "<title>", "[a](", "[", "|", "` <", "> ", " ", "<![CDATA["],
)
def test_time_is_linear(unit):
    def seconds(length):
        text = unit * (length // len(unit))  # timeit keeps garbage collection out of it.
        return timeit.timeit(lambda: outline(text, True), timer=time.process_time, number=1)

    assert seconds(12_000) < 24 * seconds(1000) + 0.05


fragments = st.sampled_from(
    [
        *"<>&[]()|`#*-=~!\\\"' \n\t.:好",
        *(
            "\n\n",
            "\n- ",
            "\n1. ",
            "\n# ",
            "\n> ",
            "\n```\n",
            "\n---\n",
            "\n|-|-|\n",
            "\n| ",
            "\r\n",
        ),
        *(
            "word ",
            "The ",
            "5 km",
            ". ",
            "a: b\n",
            "&amp;",
            "&nbsp",
            "&#0;",
            "](a.md)",
            "][r]",
            "[^1]",
        ),
        *(
            "<p>",
            "</p>",
            "<ol>",
            "<li>",
            "<br>",
            "<b>",
            "<td>",
            "<pre>",
            "</pre>",
            "<html>",
            "<sup>",
        ),
        *(
            "</sup>",
            "<a href=",
            "<img alt='a b'>",
            "<!--",
            "-->",
            "<script>",
            "</script>",
            "<time>",
        ),
        *(
            "</time>",
            "<i hidden>",
            "</i>",
            "<strong>",
            "</strong>",
            "[breath]",
            "[voice:a]",
            "<speak>",
        ),
        *(
            "[pause:1s]",
            "<break/>",
            "<prosody rate='2'>",
            "</prosody>",
            "<sub alias='x y'>",
            "</sub>",
        ),
        *(
            "<phoneme ph='a'>word</phoneme>",
            "<say-as interpret-as='digits'>12</say-as>",
            "\n[r]: /",
        ),
    ]
)


@settings(max_examples=150)
@given(st.lists(fragments, min_size=3, max_size=30).map("".join), st.integers(1, 7))
def test_any_markup_reads_the_same_however_it_arrives(text, size):
    whole, notices = run(text)
    pieces, later_notices = run(text, size)
    assert (repr(pieces), later_notices) == (repr(whole), notices)
    end = 0
    for chunk in (item for item in whole if isinstance(item, TextChunk)):
        for each in (chunk, without_model_tags(chunk)):
            places = [place for word in each.words for place in (word.start, word.end)]
            assert [0, *places, len(each.text)] == sorted([0, *places, len(each.text)])
        for word in chunk.words:
            assert end <= word.offset
            end = word.offset + len(word.text)
            assert text[word.offset : end] == word.text == word.text.strip()
        assert end <= chunk.end <= len(text)
