"""LiteLLM, as docs/integrations.md has it."""

import pytest

from tests.clients.support import MAX_TOKENS, QUESTION, words


@pytest.fixture(scope="module")
def litellm(fleet):
    return fleet.documented("LiteLLM", "integrations.md")


def test_it_transcribes_what_it_has_spoken(litellm):
    assert words(litellm.transcribe(("speech.mp3", litellm.speak(QUESTION)))) == words(QUESTION)


def test_it_chats_with_and_without_a_stream(litellm):
    messages = [{"role": "user", "content": QUESTION}]
    options = {"max_tokens": MAX_TOKENS, "temperature": 0}
    reply = litellm.chat(messages, **options)
    assert "paris" in words(reply.choices[0].message.content)
    assert 0 < reply.usage.completion_tokens <= MAX_TOKENS
    chunks = litellm.chat(messages, stream=True, **options)
    assert "paris" in words("".join(chunk.choices[0].delta.content or "" for chunk in chunks))
