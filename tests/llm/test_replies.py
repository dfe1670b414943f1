import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chat_models import PARIS, write_tokenizer
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.llm.reply import ReplyReader
from voxfleet_services.llm.vocabulary import Vocabulary
from voxfleet_shared.chat import Tools
from voxfleet_shared.messages import Finish, Token

TOOLS = Tools(schemas=[{}])
CALL = f"<tool_call>{PARIS}</tool_call>"
ENDING = Finish(cut_off=False, prompt_tokens=1, audio_tokens=0, output_tokens=1)


@pytest.fixture(scope="module")
def pieces_of(tmp_path_factory):
    folder = write_tokenizer(tmp_path_factory.mktemp("words"))
    vocabulary = Vocabulary(Checkpoint(folder, "words", folder))

    def read(text, prompt="", drop=0, **options):
        """A piece for each token, which here is a byte or a tag."""
        reader, pieces = ReplyReader(vocabulary, vocabulary.encode(prompt), **options), []
        ids = vocabulary.encode(text)
        for number in ids[: len(ids) - drop]:
            reader.read(Token(id=number))
            pieces.append(reader.take())
            if reader.is_done:
                break
        return [*pieces, reader.take(ending=ENDING)]

    return read


def joined(pieces, field="content"):
    return "".join(getattr(piece, field) for piece in pieces)


def calls(pieces):
    return [(call.name, call.arguments) for piece in pieces for call in piece.tool_calls]


def test_no_piece_splits_a_character(pieces_of):
    assert [piece.content for piece in pieces_of("é你😀") if piece.content] == ["é", "你", "😀"]
    assert joined(pieces_of("é你😀", drop=1)) == "é你"


@given(
    st.text("ab你 ", max_size=20), st.lists(st.text("ab你 ", min_size=1, max_size=4), max_size=3)
)
def test_text_ends_before_the_first_stop_string_to_be_completed(pieces_of, text, stop):
    prefixes = (text[:end] for end in range(len(text) + 1))
    seen = next((each for each in prefixes if each.endswith(tuple(stop))), text)
    expected = seen[: min((seen.index(each) for each in stop if each in seen), default=None)]
    assert joined(pieces_of(text, stop=stop)) == expected


@pytest.mark.parametrize(
    ("prompt", "text", "thought", "content"),
    [
        ("", "<think>\nHm.</think>\n\nYes.", "Hm.", "Yes."),
        ("<think>\n", "Hm.</think> Yes.", "Hm.", "Yes."),
        ("<think>\n\n</think>\n\n", "Yes.</think>", "", "Yes."),
        ("", "<think>Hm, STOP and <tool_call>", "Hm, STOP and <tool_call>", ""),
    ],
)
def test_thinking_is_kept_apart(pieces_of, prompt, text, thought, content):
    pieces = pieces_of(text, prompt, stop=["STOP"], tools=TOOLS)
    assert (joined(pieces, "reasoning"), joined(pieces)) == (thought, content)


def test_several_calls_or_only_the_first(pieces_of):
    text, call = f"{CALL}\n{CALL}", ("weather", '{"city": "Paris"}')
    pieces = pieces_of(text, tools=TOOLS)
    assert (calls(pieces), joined(pieces)) == ([call, call], "")
    assert calls(pieces_of(text, tools=Tools(schemas=[{}], parallel=False))) == [call]
    assert calls(pieces_of(CALL, drop=1, tools=TOOLS)) == [call]


@pytest.mark.parametrize("written", ['{"name": "weather", "argu', "[]", '{"name": 5}', "{}"])
def test_a_garbled_call_is_content(pieces_of, written):
    pieces = pieces_of(f"<tool_call>{written}</tool_call>", tools=TOOLS)
    assert (calls(pieces), joined(pieces)) == ([], written)
