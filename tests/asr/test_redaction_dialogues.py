"""Redaction of calls, where an item is asked for, waited for, spelt and read back."""

import pytest

from tests.support.redaction import LABEL, passage, redact

PERSONAL = ("card", "phone", "email")
CARD = "My card number is <4532 0151 1283 0366>."
PHONE = "You can get me on <four one five, five five five, oh one nine eight>."
WAIT = "Sorry, my computer is being a bit slow today, so bear with me while I put that in. "

# Turns are divided by "|". What must be masked is in angle brackets, and nothing else may be.
DIALOGUES = {
    "card": [
        "And the security code on the back of the card, please. | Okay. Hold on a second. Let me"
        " just turn it over. Right. It is <seven three nine>.",
        f"And the security code? | {WAIT} {WAIT} It is <739>.",
        "And the three numbers on the back? | <739>. | Thank you.",
        "Here we are. <739> is the CVV.",
        f"{CARD} | {WAIT * 4} And the code? | <739>. | That is $250, or 120 dollars a month.",
        f"{CARD} | {WAIT} So it was <four five three two>. | Yes. | {WAIT} Then <O one five one>.",
        f"{CARD} | {WAIT} Could you repeat the last part? | Sure, <O three double six>.",
        f"{CARD} | {WAIT} So <forty-five>. | Yes. | And then <thirty-two>.",
        f"{CARD} | {WAIT} And by the signature? | <Seven>. | Yes. | <Three>. | Okay. | <Nine>.",
        f"And the CVC? | {WAIT} <Seven hundred and thirty-nine>. | {WAIT * 4} Was that <739>?",
        f"By Visa. | <4111>. | {WAIT * 2} | <2234>. | {WAIT * 2} | <9087>. | {WAIT * 2} | <6612>.",
    ],
    "phone": [
        f"{PHONE} | {WAIT * 3} Was that <0198>? | Yes. {WAIT * 2} I am in room 214.",
        f"{PHONE} | {WAIT} So <415>. | Yes. | {WAIT * 2} Then <555>. | Yes. | {WAIT} <Nine eight>?",
        f"Try <415-555-0198>. | {WAIT * 12} Did it end <oh one nine eight>?",
        "And the area code? | <212>.",
    ],
    "email": [
        "And your email? | It's <j smith at hotmail dot com>. That's <J S M I T H>. | Thanks.",
        f"It's <jsmith@hotmail.com>. | {WAIT} How is that spelt? | <J-S-M-I-T-H>. I'm a member.",
        "It's <jsmith@hotmail.com>. | Sorry? | <J for Juliet, S as in Sam>, then <Smith>.",
        "What is your email address? | <Sarah Jane Miller, all one word, all lowercase, at yahoo"
        " dot com>.",
        "What's your email address? | It's <Sarah Miller>. That's <all one word at yahoo.com>.",
        "Which email do you use? | <Sarah Jane Miller, all one word, all lowercase@yahoo.com>.",
        "What is your email address? | <Patricia Brown>. | Could you spell the last name for me"
        " please? | <B R O W N>. | Okay, thank you and the <rest>? | <At gmail dot com>.",
        f"And email? | <Patricia Brown>. | {'Sorry, hold on a moment. ' * 9} | It is at <aol.com>.",
        "Put down <Sarah Miller>. | Go on. | That's <sarahmiller@yahoo.com>.",
        "It's <chen@acme.com>. | So <Chen>, with an <E>.",
        "Email? | <Robbie 1984>. | I did not catch that, could you say it again? | It's <Robbie"
        " 1984 at aol.com>.",
        "Email us about your order. We reply within days. Write to <help@example.com>.",
    ],
}


def masked_words(dialogue, kinds, is_diarized=False, is_word_by_word=False):
    """The words of the dialogue that are masked, each with its label."""
    passages = []
    for number, turn in enumerate(dialogue.split("|")):
        words = [f" {it}" for it in turn.replace("<", "").replace(">", "").split()]
        speaker = "AB"[number % 2] if is_diarized else None
        texts = words if is_word_by_word else ["".join(words)]
        passages += [passage(it, speaker=speaker) for it in texts]
    return [
        (word.text.strip(" .,?"), label[0])
        for old, new in zip(passages, redact(passages, kinds), strict=True)
        for word in old.words
        if (label := LABEL.search(next(it.text for it in new.words if it.end >= word.end)))
    ]


@pytest.mark.parametrize("is_word_by_word", [False, True])
@pytest.mark.parametrize("is_diarized", [False, True])
@pytest.mark.parametrize(
    ("kind", "dialogue"), [(kind, it) for kind, own in DIALOGUES.items() for it in own]
)
def test_every_part_of_an_item_is_masked(kind, dialogue, is_diarized, is_word_by_word):
    marked = dialogue.replace("<", ">").replace("|", "").split(">")
    expected = [word.strip(",") for part in marked[1::2] for word in part.split()]
    for kinds in (PERSONAL, [kind]):
        masked = masked_words(dialogue, kinds, is_diarized, is_word_by_word)
        assert masked == [(word, f"[{kind.upper()}]") for word in expected]


@pytest.mark.parametrize("kind", ["card", "phone"])
def test_digits_that_are_read_singly_need_no_cue(kind):
    for digits in ("seven three nine", "7-3-9", "O three double six", "seven, um, three, uh, nine"):
        assert len(masked_words(f"It is {digits}.", [kind])) == len(digits.split())


@pytest.mark.parametrize(
    "text",
    [
        "Ready? One, two, three, go.",
        "It took longer with version 3.1.4.",
        f"In the quarter ending in June, {WAIT} we opened 250 shops.",
        f"I lost my card. {WAIT * 4} I live at 250 Main Street.",
        "The pain is in the back. It began on flight 739, and the code of conduct has 120 pages.",
    ],
)
def test_other_talk_is_not_masked(text):
    assert masked_words(text, PERSONAL) == []


@pytest.mark.parametrize("name", ["pat dot brown", "p brown", "P B R O W N", "pat 4155550198"])
def test_an_address_does_not_take_in_its_speakers_earlier_numbers(name):
    dialogue = (
        "Go on. | Four five three two, oh one five one. | Yes. | One two eight three, oh three six"
        f" six. | And the code? | Seven three nine. | And email? | {name} at gmail dot com."
    )
    masked = masked_words(dialogue, ["email"], is_diarized=True)
    assert [word for word, _ in masked] == f"{name} at gmail dot com".split()
