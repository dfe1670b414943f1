"""Spoken conversations with the default profile. `Caller` validates every event."""

import base64

import pytest

from tests.support.audio import SENTENCE, encode, words
from tests.support.calls import TRANSCRIPTION, is_close, kinds, quiet, reading, refused, said, turn
from tests.support.realtime import (
    G711_BYTES_PER_SECOND,
    PCM_BYTES_PER_SECOND,
    call,
    in_format,
    message,
)
from tests.support.sentences import VARIED
from tests.support.speech import says
from tests.support.usage import usage_during
from voxfleet_gateway.audio.wire import WireDecoder, WireFormat

QUESTION = "What is the capital of France?"
REQUEST = "Tell me a long story about a dog."
LONG_TEXT = " ".join(VARIED * 4)
TRANSCRIBED = {"input": {"transcription": {"model": "whisper-1", "language": "en"}}}
BRIEF = {"temperature": 0, "max_output_tokens": 16}


async def test_several_turns_with_a_barge_in(fleet):
    async with call(fleet.url, model="gpt-realtime") as caller:
        await caller.update(audio=TRANSCRIBED, temperature=0, max_output_tokens=40)
        await caller.play(turn(QUESTION))
        first = await caller.response()

        await caller.update(instructions="Tell very long stories.", max_output_tokens="inf")
        await caller.play(turn(REQUEST))
        await caller.next("response.output_audio.delta")
        await caller.play(turn(QUESTION, pause_s=0))
        story = await caller.response()
        await caller.update(max_output_tokens=16)
        await caller.play(quiet(1))
        last = await caller.response()
        kept = said(await caller.item(story["output"][0]["id"]))

    assert "paris" in words(said(first))
    assert says(fleet, caller.sound(first), said(first))
    assert story["status_details"] == {"type": "cancelled", "reason": "turn_detected"}
    assert said(story).startswith(kept)
    [_, ended, _] = caller.of("response.done")
    assert all(at <= ended["at"] for at, _ in caller.sounds(story))
    assert caller.sound(last)
    assert last["usage"]["input_tokens"] > first["usage"]["total_tokens"]
    assert last["latency_ms"].keys() == {"turn_end", "transcript", "first_text", "first_audio"}
    transcribed = [event["transcript"] for event in caller.of(f"{TRANSCRIPTION}.completed")]
    assert [*map(words, transcribed)] == [*map(words, (QUESTION, REQUEST, QUESTION))]
    added = caller.of("conversation.item.added")
    assert [event["item"]["role"] for event in added] == ["user", "assistant"] * 3
    assert [e["previous_item_id"] for e in added] == [None, *(e["item"]["id"] for e in added[:-1])]


async def test_events_come_in_the_order_of_the_contract(fleet):
    async with call(fleet.url) as caller:
        await caller.update(**BRIEF)
        await caller.play(turn(QUESTION))
        response = await caller.response()
    assert kinds(caller.events[2:]) == [
        "input_audio_buffer.speech_started",
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        "conversation.item.done",
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.output_audio_transcript.delta",
        "response.output_audio.delta",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "conversation.item.done",
        "response.output_item.done",
        "response.done",
    ]
    deltas = caller.of("response.output_audio_transcript.delta")
    assert "".join(event["delta"] for event in deltas) == said(response)
    started, stopped = caller.events[2:4]
    spoken_ms = 1000 * len(turn(QUESTION, pause_s=0)) / PCM_BYTES_PER_SECOND
    assert started["audio_start_ms"] == pytest.approx(500 - 300, abs=150)
    assert stopped["audio_end_ms"] == pytest.approx(spoken_ms + 500, abs=300)


async def test_a_speculative_response_is_dropped_if_the_user_goes_on(fleet):
    before = {it: fleet.metric("voxfleet_drafts_total", outcome=it) for it in ("used", "dropped")}
    with usage_during(fleet) as used:
        async with call(fleet.url) as caller:
            slow = {"turn_detection": {"type": "semantic_vad", "eagerness": "low"}}
            await caller.update(audio={"input": TRANSCRIBED["input"] | slow}, **BRIEF)
            await caller.play(turn("I have a question.", pause_s=0.1), live=True)
            await caller.play(turn(QUESTION, pause_s=2))
            await caller.response()
    [final] = caller.of(f"{TRANSCRIPTION}.completed")
    assert is_close(final["transcript"], f"I have a question. {QUESTION}")
    assert len(caller.of("response.created")) == 1
    assert fleet.metric("voxfleet_drafts_total", outcome="used") == before["used"] + 1
    assert fleet.metric("voxfleet_drafts_total", outcome="dropped") > before["dropped"]
    assert [each["requests"] for each in used.values()] == [1, 1, 1]  # ASR, chat and speech.
    [chat] = [each for each in used.values() if "input_tokens" in each]
    reported = caller.of("response.done")[0]["response"]["usage"]
    assert all(chat[name] == reported[name] for name in ("input_tokens", "output_tokens"))


async def test_an_item_added_in_the_closing_pause_reaches_the_model(fleet):
    sound = turn(QUESTION, pause_s=0.3)
    tokens = []
    for extra in ([], [SENTENCE]):
        async with call(fleet.url) as caller:
            detection = {"type": "server_vad", "silence_duration_ms": 1500}
            audio = {"input": {"turn_detection": detection}}
            await caller.update(audio=audio, output_modalities=["text"], max_output_tokens=1)
            await caller.play(sound)
            for text in extra:
                await caller.type_in(text)
            await caller.play(quiet(2))
            tokens.append((await caller.response())["usage"]["input_tokens"])
    assert tokens[1] >= tokens[0] + len(words(SENTENCE))


@pytest.mark.parametrize("format", ["audio/pcmu", "audio/pcma"])
async def test_a_telephone_call(fleet, format):
    async with call(fleet.url) as caller:
        caller.bytes_per_second = G711_BYTES_PER_SECOND
        await caller.update(audio=in_format(format), **BRIEF)
        await caller.update(audio=TRANSCRIBED)
        await caller.play(turn(QUESTION, format))
        await caller.response()
        read = await caller.respond(**reading(SENTENCE))
    assert is_close(caller.of(f"{TRANSCRIPTION}.completed")[0]["transcript"], QUESTION)
    samples = WireDecoder(WireFormat(format)).feed(caller.sound(read))
    assert says(fleet, encode(samples), SENTENCE, "wav")


async def test_the_client_commits_and_asks_for_text(fleet):
    async with call(fleet.url) as caller:
        await caller.update(audio={"input": {"turn_detection": None}}, **BRIEF)
        await caller.play(turn(REQUEST))
        await caller.send("input_audio_buffer.clear")
        await caller.play(turn(QUESTION))
        await caller.send("input_audio_buffer.commit")
        spoken = await caller.respond(output_modalities=["text"])
        typed = await caller.respond(output_modalities=["text"], input=[message(QUESTION)])
        part = {"type": "input_audio", "audio": base64.b64encode(turn(QUESTION)).decode()}
        item = {"type": "message", "role": "user", "content": [part]}
        whole = await caller.respond(output_modalities=["text"], input=[item])
    assert said(spoken) == said(typed) == said(whole) != ""
    assert not caller.of("input_audio_buffer.speech_started")
    assert not caller.of("response.output_audio.delta")


async def test_a_turn_waits_for_a_response_that_it_may_not_interrupt(fleet):
    async with call(fleet.url) as caller:
        detection = {"type": "server_vad", "interrupt_response": False}
        await caller.update(audio={"input": {"turn_detection": detection}}, **BRIEF)
        await caller.send("response.create", response=reading(LONG_TEXT))
        await caller.play(turn(QUESTION))
        await caller.next("input_audio_buffer.committed")
        error = await refused(caller, "response.create")
        assert len(caller.of("response.created")) == 1
        await caller.send("response.cancel")
        cancelled, answer = await caller.response(), await caller.response()
    assert error["code"] == "conversation_already_has_active_response"
    assert cancelled["status_details"]["reason"] == "client_cancelled"
    assert caller.sound(answer)


async def test_history_keeps_only_what_was_played(fleet):
    async def prompt_tokens():
        asked = {"conversation": "none", "output_modalities": ["text"], "max_output_tokens": 1}
        return (await caller.respond(**asked))["usage"]["input_tokens"]

    async def truncate_at(audio_end_ms):
        place = {"item_id": item_id, "content_index": 0, "audio_end_ms": audio_end_ms}
        await caller.send("conversation.item.truncate", **place)
        assert (await caller.next("conversation.item.truncated"))["audio_end_ms"] <= length_ms + 1
        return said(await caller.item(item_id))

    text = " ".join(VARIED[:2])
    async with call(fleet.url) as caller:
        await caller.type_in("Say something.")
        response = await caller.respond(**reading(text))
        item_id, sound = response["output"][0]["id"], caller.sound(response)
        length_ms, whole = 1000 * len(sound) / PCM_BYTES_PER_SECOND, await prompt_tokens()
        assert await truncate_at(10**7) == text
        kept = await truncate_at(2000)
        assert await prompt_tokens() <= whole - (len(words(text)) - len(words(kept)))
        assert await truncate_at(0) == ""
    assert text.startswith(kept)
    assert len(words(kept)) == pytest.approx(len(words(text)) * 2000 / length_ms, abs=2)


async def test_truncation_goes_by_when_each_word_was_spoken(fleet):
    """The amount is a fifth of the text, and most of the audio."""
    text = "$777,777 is the price, and that is a lot."
    async with call(fleet.url) as caller:
        response = await caller.respond(**reading(text))
        item_id = response["output"][0]["id"]
        place = {"item_id": item_id, "content_index": 0, "audio_end_ms": 1500}
        await caller.send("conversation.item.truncate", **place)
        await caller.next("conversation.item.truncated")
        assert said(await caller.item(item_id)) == ""


async def test_cancelling_stops_the_work_and_forgets_what_was_not_played(fleet):
    async with call(fleet.url) as caller:
        await caller.send("response.create", response=reading(LONG_TEXT))
        for _ in range(4):
            await caller.next("response.output_audio_transcript.delta")
        await caller.send("response.cancel")
        response = await caller.response()
        kept = said(await caller.item(response["output"][0]["id"]))
    assert len(kept) < len(said(response)) < len(LONG_TEXT) / 2
    assert response["output"][0]["status"] == "incomplete"
    assert not fleet.tasks("waiting")


async def test_sentences_sent_together_are_read_in_order_and_not_answered(fleet):
    texts = [QUESTION, LONG_TEXT, "?!", SENTENCE]
    async with call(fleet.url, model="gpt-realtime-2.1-mini") as caller:
        for number, text in enumerate(texts):
            fields = reading(text, conversation="none", metadata={"number": str(number)})
            await caller.send("response.create", response=fields)
        created = [(await caller.next("response.created"))["response"] for _ in texts]
        await caller.send("response.cancel", response_id=created[1]["id"])
        done = {each["id"]: each for each in [await caller.response() for _ in texts]}
    question, skipped, wordless, sentence = (done[response["id"]] for response in created)
    assert [response["metadata"]["number"] for response in created] == list("0123")
    assert says(fleet, caller.sound(question), QUESTION)
    assert says(fleet, caller.sound(sentence), SENTENCE)
    assert max(caller.sounds(question))[0] <= min(caller.sounds(sentence))[0]
    assert (skipped["status"], wordless["status"]) == ("cancelled", "completed")
    assert caller.sound(wordless)
    assert not caller.of("conversation.item.added")


async def test_silence_after_a_reply_triggers_the_idle_timeout(fleet):
    async with call(fleet.url) as caller:
        detection = {"type": "server_vad", "idle_timeout_ms": 2000}
        audio = {"input": {"turn_detection": detection}}
        await caller.update(audio=audio, output_modalities=["text"], **BRIEF)
        await caller.play(quiet(3))
        await caller.respond()
        await caller.play(quiet(2.5))
        timeout = await caller.next("input_audio_buffer.timeout_triggered")
        assert said(await caller.response())
    assert timeout["audio_start_ms"] == pytest.approx(3000, abs=30)
    assert timeout["audio_end_ms"] == pytest.approx(5000, abs=50)
