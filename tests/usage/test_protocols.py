"""What each protocol counts, with real models. The tests of calls check their own usage."""

import pytest

from tests.support import audio, jobs
from tests.support.usage import usage_during
from voxfleet_shared.messages import SAMPLE_RATE


def test_transcription_counts_once_by_any_route(fleet):
    samples = audio.speak()
    file = audio.upload(samples)
    with usage_during(fleet) as used:
        list(fleet.transcribe(file, model="openai/whisper-base", stream=True))
        for _ in range(2):  # A client's retry.
            job = jobs.accepted(jobs.submit(fleet, file, key="usage", model="whisper-base"))
        jobs.result(fleet, job)
        stored = fleet.http.post(
            "/v1/audio/embeddings", data={"model": "whisper-base"}, files={"file": file}
        )
        assert stored.is_success
        assert jobs.submit(fleet, ("a.wav", b"not audio"), background="false").is_error
    fleet.http.delete(f"/v1/jobs/{job}")
    seconds = pytest.approx(3 * len(samples) / SAMPLE_RATE, abs=0.01)
    assert used == {"whisper-base": {"requests": 3, "audio_seconds": seconds}}


def test_chat_counts_the_tokens_that_it_reports(fleet):
    with usage_during(fleet) as used:
        reply = fleet.chat("gpt-4o-audio-preview", "Hello.", max_tokens=2)
    tokens = {"input_tokens": reply.usage.prompt_tokens, "output_tokens": 2}
    assert used == {reply.model: {"requests": 1} | tokens}
