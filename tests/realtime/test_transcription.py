"""Sessions that only transcribe."""

import numpy as np
import pytest

from tests.support import corpus
from tests.support.audio import SENTENCE, silence, speak, tone
from tests.support.calls import TRANSCRIPTION, is_close, quiet, refused, turn
from tests.support.realtime import call, on_the_wire
from tests.support.sentences import VARIED
from tests.support.usage import usage_during

INTENT = {"extra_query": {"intent": "transcription"}}
MANUAL = {"input": {"turn_detection": None}}
PLAIN = [line for line in VARIED if not any(map(str.isdigit, line))]


async def test_partial_results_come_during_speech(call_fleet):
    with usage_during(call_fleet) as used:
        async with call(call_fleet.url, **INTENT) as caller:
            options = {"model": "gpt-realtime-whisper", "language": "en", "delay": "minimal"}
            session = await caller.update(
                "transcription", audio={"input": {"transcription": options}}
            )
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
    seconds = pytest.approx(final["usage"]["seconds"], abs=0.01)
    assert used == {"asr": {"requests": 1, "audio_seconds": seconds}}


async def test_each_commit_gets_one_final_in_order_even_if_it_is_silent(call_fleet):
    async with call(call_fleet.url, **INTENT) as caller:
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


async def test_partial_results_are_dropped_before_any_final_is(call_fleet):
    before = call_fleet.metric("voxfleet_partials_dropped_total")
    async with call(call_fleet.url, **INTENT) as caller:
        await caller.update("transcription", audio=MANUAL)
        for text in PLAIN[:8]:  # Much faster than it can be transcribed.
            await caller.play(turn(text))
            await caller.send("input_audio_buffer.commit")
        finals = [await caller.next(f"{TRANSCRIPTION}.completed") for _ in range(8)]
    assert is_close(" ".join(final["transcript"] for final in finals), " ".join(PLAIN[:8]))
    assert call_fleet.metric("voxfleet_partials_dropped_total") > before


async def test_the_server_finds_each_turn_and_answers_none(call_fleet):
    async with call(call_fleet.url, **INTENT) as caller:
        await caller.play(b"".join(map(turn, PLAIN[:3])))
        finals = [await caller.next(f"{TRANSCRIPTION}.completed") for _ in range(3)]
        assert "transcription session" in (await refused(caller, "response.create"))["message"]
    assert all(
        is_close(final["transcript"], text) for final, text in zip(finals, PLAIN, strict=False)
    )
    assert not caller.of("response.created")


async def test_a_long_turn_is_transcribed_whole(call_fleet):
    samples = np.concatenate([part for text in PLAIN[:12] for part in (speak(text), silence(0.2))])
    async with call(call_fleet.url, **INTENT) as caller:
        await caller.update("transcription", audio=MANUAL)
        await caller.append(on_the_wire(samples))
        await caller.send("input_audio_buffer.commit")
        final = await caller.next(f"{TRANSCRIPTION}.completed")
    assert corpus.word_error_rate([" ".join(PLAIN[:12])], [final["transcript"]]) < 10
    assert abs(final["usage"]["seconds"] - len(samples) / 16_000) < 0.5


async def test_detection_that_is_turned_on_late_still_reports_the_start(call_fleet):
    async with call(call_fleet.url, **INTENT) as caller:
        await caller.update("transcription", audio=MANUAL)
        await caller.play(turn(SENTENCE))
        detection = {"input": {"turn_detection": {"type": "server_vad", "idle_timeout_ms": 5}}}
        session = await caller.update("transcription", audio=detection)
        await caller.play(turn(PLAIN[0]))
        final = await caller.next(f"{TRANSCRIPTION}.completed")
    for edge in ("speech_started", "speech_stopped"):
        assert len(caller.of(f"input_audio_buffer.{edge}", item_id=final["item_id"])) == 1
    assert is_close(final["transcript"], f"{SENTENCE} {PLAIN[0]}")
    assert [warning["code"] for warning in session["warnings"]] == ["idle_timeout_ignored"]


async def commit_g711(gateway, sounds):
    async with call(gateway.url, **INTENT) as caller:
        options = {"format": {"type": "audio/pcmu"}, "transcription": {"language": "en"}}
        await caller.update("transcription", audio={"input": MANUAL["input"] | options})
        for sound in sounds:
            await caller.append(sound)
        await caller.send("input_audio_buffer.commit")
        return await caller.next(f"{TRANSCRIPTION}.completed")


async def test_a_long_silence_within_a_turn_is_dropped_and_no_word(call_fleet):
    first, last = turn(SENTENCE, "audio/pcmu"), turn(PLAIN[0], "audio/pcmu")
    final = await commit_g711(call_fleet, [first, *[b"\xff" * 8000 * 60] * 3, last])
    assert is_close(final["transcript"], f"{SENTENCE} {PLAIN[0]}")
    assert final["usage"]["seconds"] < 50


async def test_a_buffer_that_overflows_loses_no_word(call_fleet):
    order = turn("Please open the window.", "audio/pcmu").ljust(8000 * 28, b"\xff")
    final = await commit_g711(call_fleet, [order] * 23)
    assert final["transcript"].lower().count("window") == 23
    assert final["usage"]["seconds"] == pytest.approx(23 * 28, abs=0.5)


async def test_the_sessions_vad_threshold_also_decides_what_the_model_is_given(call_fleet):
    before = call_fleet.metric("voxfleet_embedding_lookups_total")
    async with call(call_fleet.url, **INTENT) as caller:
        for threshold in (0.5, 0):
            assert call_fleet.metric("voxfleet_embedding_lookups_total") == before
            rules = {"type": "server_vad", "threshold": threshold}
            await caller.update("transcription", audio={"input": {"turn_detection": rules}})
            await caller.append(on_the_wire(tone(1)))
            await caller.send("input_audio_buffer.commit")
            await caller.next(f"{TRANSCRIPTION}.completed")
    assert call_fleet.metric("voxfleet_embedding_lookups_total") > before


async def test_every_turn_in_one_long_append_is_transcribed(call_fleet):
    async with call(call_fleet.url, **INTENT) as caller:
        await caller.append(quiet(29) + turn(SENTENCE) + quiet(25) + turn(PLAIN[0]))
        finals = [await caller.next(f"{TRANSCRIPTION}.completed") for _ in range(2)]
    assert is_close(finals[0]["transcript"], SENTENCE)
    assert is_close(finals[1]["transcript"], PLAIN[0])
