"""Strategies for what a Realtime client sends: valid, nearly valid, and junk."""

from hypothesis import strategies as st

from tests.support.calls import READ
from tests.support.json_mutations import EDGE_VALUES, mutations

ITEM, RESPONSE, CALL, SPEECH, QUIET = "<item>", "<response>", "<call>", "<speech>", "<quiet>"
"""Placeholders for ids that the server has given, and for audio."""


def one(*values):
    return st.sampled_from(values)


def some(*required, **fields):
    """An object with the fields that are named, and any of the others."""
    needed = {name: fields.pop(name) for name in required}
    return st.fixed_dictionaries(needed, optional=fields)


def _event(type, *required, **fields):
    return some("type", *required, type=one(type), event_id=_texts, **fields)


_scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
junk = one(*EDGE_VALUES) | st.recursive(
    _scalars,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)
_texts = one("Hi.", "It is $3. [pause:0.1s]", "…", "<|im_end|>") | st.text(max_size=12)
_flags, _shares = st.booleans(), st.floats(0, 1)
_sounds = one(SPEECH, SPEECH, QUIET, "", "AA==", "/3+AAA==")
_ids = one(ITEM, ITEM, ITEM, "mine", "root")
_formats = some(type=one("audio/pcm", "audio/pcmu", "audio/pcma"))
_reactions = {"create_response": _flags, "interrupt_response": _flags}
_detection = st.one_of(
    st.none(),
    some("type", type=one("semantic_vad"), eagerness=one("low", "high"), **_reactions),
    some(
        threshold=_shares,
        prefix_padding_ms=st.integers(0, 10_000),
        silence_duration_ms=st.integers(0, 1000),
        idle_timeout_ms=st.integers(1, 1000),
        **_reactions,
    ),
)
_transcription = some(
    model=one("asr", "gpt-realtime-whisper"),
    language=one("en", "zh-Hant"),
    prompt=_texts,
    keywords=st.lists(_texts, max_size=2),
    delay=one("minimal", "high"),
)
_output = some(format=_formats, voice=one("alloy", {"id": "onyx"}), speed=st.floats(0.25, 1.5))
_input = some(format=_formats, turn_detection=_detection, transcription=st.none() | _transcription)
_tool = some("name", name=one("weather"), type=one("function"), parameters=junk, description=junk)
_of_responses = {
    "instructions": one(READ) | _texts,
    "output_modalities": one(["text"], ["audio"]),
    "max_output_tokens": st.integers(1, 20),
    "temperature": st.floats(0, 2),
    "tools": st.lists(_tool, max_size=2),
    "tool_choice": one("auto", "none", "required", {"type": "function", "name": "weather"}),
    "reasoning": some(effort=one("low", "high")),
}
_retention = {
    "type": one("retention_ratio"),
    "retention_ratio": _shares,
    "token_limits": some(post_instructions=st.integers(1, 2**63 - 1)),
}
_sessions = some(
    "type",
    type=one("realtime", "realtime", "realtime", "transcription"),
    model=one("random", "tool-user", "ultravox", "piper", "asr"),
    audio=some(input=_input, output=_output),
    truncation=one("auto", "disabled") | st.fixed_dictionaries(_retention),
    include=one([], ["item.input_audio_transcription.logprobs"]),
    **_of_responses,
)
_parts = st.one_of(
    some("type", "text", type=one("input_text", "output_text"), text=_texts),
    some("type", type=one("input_audio", "output_audio"), audio=_sounds, transcript=_texts),
)
_items = st.one_of(
    some(
        "role",
        "content",
        role=one("user", "user", "assistant", "system"),
        content=st.lists(_parts, max_size=2),
        id=one("mine"),
    ),
    *(
        st.fixed_dictionaries({"type": one(type), **fields})
        for type, fields in {
            "function_call": {"name": _texts, "arguments": one("{}", "[1]") | _texts},
            "function_call_output": {"call_id": one(CALL), "output": _texts},
            "item_reference": {"id": _ids},
        }.items()
    ),
)
_responses = some(
    conversation=one("auto", "none"),
    read_aloud=one(None, None, True, False),
    input=st.lists(_items, max_size=2),
    metadata=st.dictionaries(_texts, junk, max_size=2),
    audio=some(output=_output),
    **_of_responses,
)
_place = {"item_id": _ids, "content_index": one(0, 0, 1), "audio_end_ms": st.integers(0, 2**53)}
valid = st.one_of(
    _event("session.update", "session", session=_sessions),
    _event("input_audio_buffer.append", "audio", audio=_sounds),
    _event("input_audio_buffer.commit"),
    _event("input_audio_buffer.clear"),
    _event("conversation.item.create", "item", item=_items, previous_item_id=_ids),
    _event("conversation.item.retrieve", "item_id", item_id=_ids),
    _event("conversation.item.delete", "item_id", item_id=_ids),
    _event("conversation.item.truncate", *_place, **_place),
    _event("response.create", response=_responses),
    _event("response.cancel", response_id=one(RESPONSE)),
)
nearly_valid = st.tuples(valid, junk).flatmap(lambda pair: one(*mutations(*pair)))
