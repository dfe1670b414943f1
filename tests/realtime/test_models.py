"""Calls with an audio model, one that calls tools, and one with a small context."""

import json

import pytest

from tests.support.audio import SENTENCE, tone
from tests.support.calls import TRANSCRIPTION, kinds, reading, refused, said, turn
from tests.support.needs import references
from tests.support.realtime import G711_BYTES_PER_SECOND, call, in_format, message, on_the_wire

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}
TEXT = {"output_modalities": ["text"]}


async def test_a_function_is_called_and_its_result_answered(call_fleet):
    async with call(call_fleet.url, model="tool-user") as caller:
        await caller.update(tools=[WEATHER], temperature=0)
        await caller.type_in("Is it warm in Paris?")
        asking = await caller.respond()
        spoken, function = asking["output"]
        result = {"type": "function_call_output", "call_id": function["call_id"], "output": "42"}
        error = await refused(caller, "conversation.item.create", item=result | {"call_id": "no"})
        await caller.send("conversation.item.create", item=result)
        answer = await caller.respond()
        forced = await caller.respond(tool_choice={"type": "function", "name": "weather"}, **TEXT)
    assert (said(spoken), said(answer).strip()) == ("Let me look.", "Forty-two.")
    assert (function["name"], json.loads(function["arguments"])) == ("weather", {"city": "Paris"})
    assert json.loads(forced["output"][0]["arguments"]) == {"city": "Rome"}
    assert error["code"] == "invalid_tool_call_id"
    about_it = [e for e in caller.events if function["id"] in (e.get("item_id"), _id_of_item(e))]
    assert kinds(about_it) == [
        "response.output_item.added",
        "conversation.item.added",
        "response.function_call_arguments.delta",
        "response.function_call_arguments.done",
        "conversation.item.done",
        "response.output_item.done",
    ]


async def test_a_turn_that_waited_for_a_function_call_waits_for_its_result_too(call_fleet):
    async with call(call_fleet.url, model="tool-user") as caller:
        no_barge_in = {
            "input": {"turn_detection": {"type": "server_vad", "interrupt_response": False}}
        }
        await caller.update(tools=[WEATHER], temperature=0, audio=no_barge_in)
        await caller.type_in("Is it warm in Paris?")
        sound = turn("Go on.")
        await caller.send("response.create")
        await caller.append(sound)
        asking = await caller.response()
        await caller.update()
    types = kinds(caller.events)
    assert types.index("input_audio_buffer.committed") < types.index("response.done")
    assert asking["output"][-1]["type"] == "function_call"
    assert len(caller.of("response.created")) == 1


async def test_read_aloud_cannot_start_during_an_answer(call_fleet):
    async with call(call_fleet.url, model="random") as caller:
        await caller.send("response.create")
        error = await refused(caller, "response.create", response=reading(SENTENCE))
    assert error["code"] == "conversation_already_has_active_response"


def _id_of_item(event):
    return event.get("item", {}).get("id")


async def test_an_audio_model_gets_each_turn_and_it_is_encoded_once(call_fleet):
    def encoded():
        return call_fleet.metric("voxfleet_embedding_lookups_total", result="miss")

    references("ultravox")
    before, audio_tokens = encoded(), []
    async with call(call_fleet.url, model="ultravox") as caller:
        manual = {"input": {"turn_detection": None}}
        await caller.update(audio=manual, instructions="", max_output_tokens=2, **TEXT)
        for text in ("Hello there.", "How are you?", "Good night."):
            await caller.play(turn(text, pause_s=0.3))
            await caller.send("input_audio_buffer.commit")
            audio_tokens.append(
                (await caller.respond())["usage"]["input_token_details"]["audio_tokens"]
            )
    assert 0 < audio_tokens[0] < audio_tokens[1] < audio_tokens[2]
    assert encoded() == before + 3
    assert not caller.of(f"{TRANSCRIPTION}.completed")


async def test_a_commit_keeps_the_sound_that_follows_the_speech(call_fleet):
    references("ultravox")
    question, audio_tokens = turn("What is this sound?"), []
    for sound in (question, question + on_the_wire(tone(6))):
        async with call(call_fleet.url, model="ultravox") as caller:
            manual = {"input": {"turn_detection": None}}
            await caller.update(audio=manual, instructions="", max_output_tokens=1, **TEXT)
            await caller.play(sound)
            await caller.send("input_audio_buffer.commit")
            audio_tokens.append(
                (await caller.respond())["usage"]["input_token_details"]["audio_tokens"]
            )
    assert audio_tokens[1] - audio_tokens[0] in (37, 38)  # There are 6.25 to a second.


async def test_a_conversation_outgrows_the_context_and_goes_on(call_fleet):
    async with call(call_fleet.url, model="random") as caller:
        await caller.update(instructions="Be brief.", max_output_tokens=8, temperature=0, **TEXT)
        for _ in range(12):
            await caller.type_in(SENTENCE)
            response = await caller.respond()
            assert response["status"] != "failed", response
        await caller.update(truncation="disabled")
        failed = await caller.respond()
    assert failed["status_details"]["error"]["code"] == "context_length_exceeded"
    assert not caller.of("error")


@pytest.mark.survival
async def test_an_hour_long_call_keeps_its_memory_and_its_prompt_bounded(call_fleet):
    minute = turn("Is anybody there?", "audio/pcmu").ljust(60 * G711_BYTES_PER_SECOND, b"\xff")
    sizes, responses = [], []
    async with call(call_fleet.url, model="random") as caller:
        await caller.update(audio=in_format("audio/pcmu"), max_output_tokens=2, **TEXT)
        for _ in range(60):
            await caller.append(minute)
            responses.append(await caller.response())
            sizes.append(call_fleet.metric("process_resident_memory_bytes"))
    assert all(0 < each["usage"]["input_tokens"] < 512 for each in responses)
    assert max(sizes) - sizes[1] < 20 << 20  # An hour of samples would be 230 MB.


async def test_items_are_inserted_referred_to_and_deleted(call_fleet):
    async def read(**fields):
        response = await caller.respond(conversation="none", metadata={"a": "b"}, **fields)
        assert (response["conversation_id"], response["metadata"]) == (None, {"a": "b"})
        return response["usage"]["input_tokens"]

    async with call(call_fleet.url, model="random") as caller:
        await caller.update(max_output_tokens=1, **TEXT)
        await caller.send("conversation.item.create", item=message("last") | {"id": "z"})
        await caller.next("conversation.item.done")
        only_last = await read()
        first = await caller.type_in("first", previous_item_id="root")
        middle = await caller.type_in("reply", "assistant", previous_item_id=first["item"]["id"])
        assert (first["previous_item_id"], middle["previous_item_id"]) == (
            None,
            first["item"]["id"],
        )
        assert await read(input=[{"type": "item_reference", "id": "z"}]) == only_last < await read()
        assert said(await caller.item("z")) == "last"
        for event in (first, middle):
            await caller.send("conversation.item.delete", item_id=event["item"]["id"])
        assert await read() == only_last
    assert len(caller.of("conversation.item.added")) == 3
    assert len(caller.of("conversation.item.deleted")) == 2
