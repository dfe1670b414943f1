"""What redaction masks and spares, on text as recognisers write it."""

from dataclasses import replace

import pytest

from tests.support.redaction import LABEL, passage, redact, redactor
from voxfleet_gateway.asr.redaction.pipeline import with_hints_redacted
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import TokenLogprob

PERSONAL = ("card", "phone", "email")


def text_of(passages, kinds=PERSONAL):
    return "".join(it.text for it in redact(passages, kinds))


@pytest.mark.parametrize(
    ("language", "text", "masked"),
    [
        ("en", "It is 4111-1111-1111-1111, thanks.", "It is [CARD], thanks."),
        ("en", "It is 4,111,111,111,111,111.", "It is [CARD]."),
        ("en", "The card ending in 4242 was lost.", "The card ending in [CARD] was lost."),
        ("en", "Call (415) 555-0123 for help.", "Call [PHONE] for help."),
        ("en", "Try oh seven seven double oh, nine hundred, um, twelve.", "Try [PHONE]."),
        ("en", "Try for one five, five five five, oh one to three.", "Try [PHONE]."),
        ("en", "Try five five five sex one two three four now.", "Try [PHONE] now."),
        ("en", "Try cinco cinco cinco, cero uno, veintitrés, ocho.", "Try [PHONE]."),
        ("en", "Write to j.doe+x@mail.example.co.uk, please.", "Write to [EMAIL], please."),
        ("en", "It is Mary Ann dot Lee at north wind dot org. Bye.", "It is [EMAIL]. Bye."),
        ("en", "It is j o e 7 at acme dot i o, thanks.", "It is [EMAIL], thanks."),
        ("en", "It is ann at n o r t h w i n d dot com.", "It is [EMAIL]."),
        ("en", "Please contact john at example dot com.", "Please contact [EMAIL]."),
        ("en", "You can reach me at sam.jo@example.com.", "You can reach me at [EMAIL]."),
        ("en", "Card 4111 1111 1111 1111, phone 415 555 0123.", "Card [CARD], phone [PHONE]."),
        ("en", "It is 4111111111111111, CVV 123, until 09/27.", "It is [CARD], CVV [CARD]."),
        ("en", "The last four digits are 4242.", "The last four digits are [CARD]."),
        ("en", "It's two zeros four four, three sevens, two nines.", "It's [PHONE]."),
        ("en", "It's +44 (0)20 7946 0958.", "It's [PHONE]."),
        ("en", "Zéro six, vingt-trois, quarante-cinq, trente, douze.", "[PHONE]."),
        ("hi", "Yeh nau aath saat chhe paanch char teen do ek hai.", "Yeh [PHONE] hai."),
        ("en", "It's john dot smith at work.", "It's [EMAIL]."),
        ("en", "It's john at acme dotcom.", "It's [EMAIL]."),
        ("en", "It's J as in Jam, O as in Oak, E as in Elm at acme dot com.", "It's [EMAIL]."),
        ("en", "It's juliet oscar echo sierra mike india at acme dot com.", "It's [EMAIL]."),
        ("en", "My email is pwalker, all one word, no capitals, at gmail.", "My email is [EMAIL]."),
        ("en", "By card: 4539. 4539. Go on. 1488-0343. 6467.", "By card: [CARD]. Go on. [CARD]."),
        ("en", "It's Ann Marie Lee. Okay, go on. At acme.net.", "It's [EMAIL]."),
        ("ko", "음, 공일공에일이삼사에오육칠팔.", "음, [PHONE]."),
        ("de", "Es ist null dreißig zwo vierundzwanzig siebzehn.", "Es ist [PHONE]."),
        ("es", "Es ana punto ruiz arroba correo punto es.", "Es [EMAIL]."),
        ("zh", "我的是幺三八零零一三八零零零，谢谢。", "我的是[PHONE]，谢谢。"),
        ("en", "Try ０９０−１２３４−５６７８.", "Try [PHONE]."),
    ],
)
def test_an_item_is_masked_however_it_is_written(language, text, masked):
    assert text_of([passage(text, language)]) == masked


@pytest.mark.parametrize(
    "text",
    [
        "We met at the station in 1999, and took 2 of the 12 trains.",
        "The card was charged $1,500,000, or 250 dollars for 120 days.",
        "Call me at 10:30 a.m. on the third.",
        "Call at 10 or 11, and look at the net sales at the end of the period we chose.",
        "In the last four years we sold 250. Net income, looking at adjusted net sales, rose.",
    ],
)
def test_other_numbers_are_masked_only_if_asked_for(text):
    assert text_of([passage(text)]) == text
    masked = text_of([passage(text)], ["number"])
    assert not any(map(str.isdigit, masked))
    assert "third" not in masked


@pytest.mark.parametrize(
    ("language", "text", "masked"),
    [
        ("en", "It cost two trillion and five.", "It cost [NUMBER]."),
        ("zh", "他有九万五千八百本书。", "他有[NUMBER]本书。"),
        ("de", "Ein alter Mann zahlt hundert fünzig.", "Ein alter Mann zahlt [NUMBER]."),
    ],
)
def test_every_word_of_a_number_is_masked(language, text, masked):
    assert text_of([passage(text, language)], ["number"]) == masked


def test_a_kind_masks_only_its_own():
    text = "Write to ann@example.org. I paid for twenty-five of them."
    assert text_of([passage(text)], ["number"]) == text.replace("twenty-five", "[NUMBER]")
    assert text_of([passage(text)], ["email"]) == text.replace("ann@example.org", "[EMAIL]")


@pytest.mark.parametrize("item", ["four one five 555 oh one 23", "ann dot lee at acme dot org"])
def test_an_item_is_masked_wherever_passages_cut_it(item):
    words = [f" {it}" for it in f"{'well ' * 40}it is {item} so {'on ' * 40}".split()]
    for cut in range(38, len(words) - 38):
        masked = text_of([passage("".join(words[:cut])), passage("".join(words[cut:]))])
        assert set(masked.split()) - {"[PHONE]", "[EMAIL]"} == {"well", "it", "is", "so", "on"}


def test_an_item_is_masked_though_another_speaker_interrupts():
    reply = passage(" Thank you, and whenever you are ready please go on with the next group.")
    turns = [passage(" 4111.", speaker="A"), replace(reply, speaker="B")] * 4
    assert text_of(turns) == f" [CARD].{reply.text}" * 4


@pytest.mark.parametrize(
    ("parts", "talk"),
    [
        (["4539", "1488 0343 6467"], " Sorry, wait." * 12),
        (["4539 1488 0343", "6467"], " Sorry, wait." * 12),
        (["415 555", "0123"], " Sorry, wait." * 12),
        (list("5550123"), " Okay, I have that."),
    ],
)
def test_an_item_is_masked_despite_talk_between_its_parts(parts, talk):
    masked = text_of([passage(it) for part in parts for it in (f" {part}.", talk)])
    assert LABEL.sub("", masked) == f" .{talk}" * len(parts)


def test_a_stream_is_held_back_only_so_far():
    for text in (" and so on" * 5, " 12 34" * 10):
        masking = redactor(PERSONAL)
        assert sum(len(masking.add(passage(text))) for _ in range(60)) >= 40


def test_no_word_token_or_logprob_of_an_item_is_left():
    plain = passage("Try 555 0123 45 now")
    pieces = ("Try", " 55", "5", " 0123", " 45", " now")
    logprobs = [TokenLogprob(token=it, bytes=tuple(it.encode()), logprob=-1) for it in pieces]
    words = [it.model_copy(update={"tokens": (7,), "probability": 0.5}) for it in plain.words]
    given = replace(plain, words=tuple(words), logprobs=tuple(logprobs), tokens=(8, 9))
    [masked] = redact([given], PERSONAL)
    assert [(it.text, it.start, it.end, it.tokens) for it in masked.words] == [
        ("Try", 0, 3, (7,)),
        (" [PHONE]", 3, 15, ()),
        (" now", 15, 19, (7,)),
    ]
    assert [bytes(it.bytes) for it in masked.logprobs] == [b"Try", b" [PHONE]", b" now"]
    assert masked.tokens == ()
    [untimed] = redact([replace(given, words=(), logprobs=given.logprobs[1:])], PERSONAL)
    assert (untimed.text, untimed.words) == (masked.text, ())
    assert [it.token for it in untimed.logprobs] == [" [PHONE]"]


def test_a_language_with_no_number_words_is_masked_whole():
    assert text_of([passage("ʻEkahi ʻelua ʻekolu.", "haw")]) == "[REDACTED]."
    assert text_of([passage("আমার নম্বর শূন্য এক সাত এক দুই", "")]) == "[REDACTED]"
    assert text_of([passage("ዜሮ ዘጠኝ አንድ አንድ ሁለት ሶስት", "")]) == "[REDACTED]"
    tagalog = "Ang numero ng aking telepono ay siyam isa pito dalawa tatlo apat lima anim."
    assert text_of([passage(tagalog, "")]) == "[REDACTED]."


def test_text_in_another_script_than_its_stated_language_is_read_as_it_is_written():
    assert text_of([passage("میرا نمبر صفر تین صفر ایک دو تین چار ہے", "hi")]) == "[REDACTED]"
    russian = passage("Пишите: девятьсот пятнадцать, двести сорок, тридцать, двенадцать.", "en")
    assert text_of([russian]) == "Пишите: [PHONE]."
    assert text_of([passage("Это очень хороший вопрос.", ""), passage(" Да.", "")])[-3:] == "Да."


def test_a_job_stores_no_item_from_its_hints():
    fields = {
        "model": "any",
        "redact": "Card, email",
        "initial_prompt": "Ann said 4111 1111 1111 1111 and left.",
        "hotwords": "Okafor 4111 1111 1111 1111",
        "prefix": "It is 4111 1111 1111 1111",
    }
    form = TranscriptionForm.parse(fields)
    stored = with_hints_redacted(fields, form)
    again = TranscriptionForm.parse(stored)
    assert "111" not in str(stored)
    assert (again.prompt.split(), again.keywords) == (["Ann", "said", "and", "left."], ["Okafor"])
    assert (again.redact, again.notices) == (["card", "email"], form.notices)
    fields = {"model": "any", "redact": "phone", "prompt": "আমার নম্বর শূন্য এক সাত এক দুই"}
    assert with_hints_redacted(fields, TranscriptionForm.parse(fields))["prompt"] == ""


@pytest.mark.parametrize(
    "fields", [{"redact": "cards"}, {"redact": ","}, {"redact": True}, {"redacts": "card"}]
)
def test_a_mistyped_kind_or_field_is_refused(fields):
    with pytest.raises(InvalidRequestError, match="redact"):
        TranscriptionForm.parse({"model": "any"} | fields)
