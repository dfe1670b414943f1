"""Only a request that names Whisper is refused for keywords that do not fit it."""

from dataclasses import replace

import numpy as np
import pytest

from tests.asr.stubs import run_pipeline, served_model, warning_codes
from tests.support import audio
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_shared.transcription import ScoredText, Scores

WHISPER = replace(served_model(languages=("en", "zh"), source="openai/tiny"), name="whisper")
PARAKEET = replace(served_model(languages=("en",)), name="parakeet", fallback=WHISPER)


@pytest.mark.parametrize(
    ("fields", "resolved", "may_drop"),
    [
        ({"model": "whisper"}, WHISPER, False),
        ({"model": "openai/tiny"}, WHISPER, False),
        ({"model": "whisper-1"}, WHISPER, True),
        ({"model": "parakeet"}, PARAKEET, True),
        ({"model": "parakeet", "language": "zh"}, PARAKEET, True),
        ({"model": "parakeet"}, WHISPER, True),  # A translation, or a job that resumes.
    ],
)
def test_keywords_may_be_dropped_unless_the_model_was_named(fields, resolved, may_drop):
    request = TranscriptionRequest.from_form(TranscriptionForm.parse(fields), resolved)
    assert request.decoding.may_drop_keywords == may_drop


async def test_dropped_keywords_give_one_warning_for_all_windows(bus, redis_server):
    def answer(task, exact):
        known = {"language": "en", "language_probability": 1, **Scores()._asdict()}
        return ScoredText(text=" Good day.", dropped_keywords=3, **known)

    samples = np.concatenate([audio.speak(), audio.silence(5), audio.speak()])
    transcript = await run_pipeline(bus, redis_server, answer, samples)
    assert (len(transcript.passages), warning_codes(transcript)) == (2, ["keywords_dropped"])
