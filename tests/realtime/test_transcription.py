"""Sessions that only transcribe."""

import numpy as np

from harness import corpus
from harness.calls import call, on_the_wire
from harness.sentences import VARIED
from tests.support.audio import SENTENCE, silence, speak
from tests.support.calls import TRANSCRIPTION, is_close, quiet, refused, turn

INTENT = {"extra_query": {"intent": "transcription"}}
MANUAL = {"input": {"turn_detection": None}}
PLAIN = [line for line in VARIED if not any(map(str.isdigit, line))]


async def test_words_come_while_they_are_spoken(fleet):
    async with call(fleet.url, **INTENT) as caller:
        options = {"model": "gpt-realtime-whisper", "language": "en", "delay": "minimal"}
        session = await caller.update("transcription", audio={"input": {"transcription": options}})
        assert session["audio"]["input"]["turn_detection"] is None
        # However slow the machine is, the talk goes on until it has caught up.
        spoken = []
        while not caller.of(f"{TRANSCRIPTION}.delta"):
            spoken.append(PLAIN[len(spoken)])
            await caller.play(on_the_wire(speak(spoken[-1])), live=True)
        await caller.send("input_audio_buffer.commit")
        final = await caller.next(f"{TRANSCRIPTION}.completed")
    deltas = caller.of(f"{TRANSCRIPTION}.delta", item_id=final["item_id"])
    assert deltas[0]["at"] < caller.of("input_audio_buffer.committed")[0]["at"]
    assert is_close(final["transcript"], " ".join(spoken))
    assert is_close("".join(event["delta"] for event in deltas), final["transcript"])


async def test_each_commit_gets_one_final_in_order_even_if_it_is_silent(fleet):
    async with call(fleet.url, **INTENT) as caller:
        include = ["item.input_audio_transcription.logprobs"]
        await caller.update("transcription", audio=MANUAL, include=include)
        for sound in (turn(SENTENCE), quiet(0.05), turn(PLAIN[0])):
            await caller.append(sound)
            await caller.send("input_audio_buffer.commit")
        finals = [await caller.next(f"{TRANSCRIPTION}.completed") for _ in range(3)]
        error = await refused(caller, "input_audio_buffer.commit")
    assert error["code"] == "input_audio_buffer_commit_empty"
    committed = [event["item_id"] for event in caller.of("input_audio_buffer.committed")]
    assert [event["item_id"] for event in caller.of(f"{TRANSCRIPTION}.completed")] == committed
    assert is_close(finals[0]["transcript"], SENTENCE)
    assert finals[1]["transcript"] == ""
    assert is_close(finals[2]["transcript"], PLAIN[0])
    assert (
        "".join(each["token"] for each in finals[0]["logprobs"]).strip() == finals[0]["transcript"]
    )


async def test_partial_results_are_dropped_before_any_final_is(fleet):
    before = fleet.metric("voxfleet_partials_dropped_total")
    async with call(fleet.url, **INTENT) as caller:
        await caller.update("transcription", audio=MANUAL)
        for text in PLAIN[:8]:  # Much faster than it can be heard.
            await caller.play(turn(text))
            await caller.send("input_audio_buffer.commit")
        finals = [await caller.next(f"{TRANSCRIPTION}.completed") for _ in range(8)]
    assert is_close(" ".join(final["transcript"] for final in finals), " ".join(PLAIN[:8]))
    assert fleet.metric("voxfleet_partials_dropped_total") > before


async def test_the_server_finds_each_turn_and_answers_none(fleet):
    async with call(fleet.url, **INTENT) as caller:
        await caller.play(b"".join(map(turn, PLAIN[:3])))
        finals = [await caller.next(f"{TRANSCRIPTION}.completed") for _ in range(3)]
        assert "transcription session" in (await refused(caller, "response.create"))["message"]
    assert all(
        is_close(final["transcript"], text) for final, text in zip(finals, PLAIN, strict=False)
    )
    assert not caller.of("response.created")


async def test_a_long_turn_is_transcribed_whole(fleet):
    samples = np.concatenate([part for text in PLAIN[:12] for part in (speak(text), silence(0.2))])
    async with call(fleet.url, **INTENT) as caller:
        await caller.update("transcription", audio=MANUAL)
        await caller.append(on_the_wire(samples))
        await caller.send("input_audio_buffer.commit")
        final = await caller.next(f"{TRANSCRIPTION}.completed")
    assert corpus.word_error_rate([" ".join(PLAIN[:12])], [final["transcript"]]) < 10
    assert abs(final["usage"]["seconds"] - len(samples) / 16_000) < 0.5


async def test_a_buffer_that_overflows_loses_no_word(fleet):
    async with call(fleet.url, **INTENT) as caller:
        silent = {"format": {"type": "audio/pcmu"}, "turn_detection": None}
        await caller.update("transcription", audio={"input": silent})
        await caller.append(turn(SENTENCE, "audio/pcmu"))
        for _ in range(12):
            await caller.append(b"\xff" * 8000 * 60)
        await caller.append(turn(PLAIN[0], "audio/pcmu"))
        await caller.send("input_audio_buffer.commit")
        final = await caller.next(f"{TRANSCRIPTION}.completed")
    assert is_close(final["transcript"], f"{SENTENCE} {PLAIN[0]}")
