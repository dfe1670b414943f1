import numpy as np
import openai
import pytest
from openai.types.audio import Voice, VoiceConsent

from tests.support.audio import SENTENCE, silence, speak, upload, words
from tests.support.speech import consent, enrol


def listed(fleet):
    return {voice["id"]: voice for voice in fleet.http.get("/v1/audio/voices").json()["voices"]}


def test_a_voice_is_made_listed_and_deleted(fleet):
    voice = enrol(fleet, upload(speak()), name="../<b>Me</b>")
    Voice.model_validate(voice.model_dump())
    assert words(voice.transcript) == words(SENTENCE)
    assert listed(fleet)[voice.id]["name"] == "../<b>Me</b>"
    assert {"alloy", "en_US-john-medium"} <= listed(fleet).keys()
    assert fleet.http.get("/v1/audio/models").json() == {"models": [{"id": "piper"}]}
    for known_as in (voice.name, {"id": voice.id}):
        with pytest.raises(openai.BadRequestError, match="no model here clones"):
            fleet.speak("Hello.", known_as)

    assert fleet.sdk.audio.voices.delete(voice.id).deleted
    assert voice.id not in listed(fleet)
    for absent in (voice.id, "alloy"):
        with pytest.raises(openai.NotFoundError):
            fleet.sdk.audio.voices.delete(absent)


def test_consents_are_paged_renamed_and_deleted(fleet):
    consents = fleet.sdk.audio.voice_consents
    made = [consent(fleet, upload(speak())) for _ in range(3)]
    VoiceConsent.model_validate(made[0].model_dump())
    assert [each.id for each in consents.list(limit=2)][:3] == [each.id for each in made[::-1]]
    renamed = consents.update(made[0].id, name="Other")
    assert consents.retrieve(made[0].id) == renamed == made[0].model_copy(update={"name": "Other"})
    assert consents.delete(made[0].id).deleted
    with pytest.raises(openai.NotFoundError, match="no consent"):
        fleet.sdk.audio.voices.create(name="Me", audio_sample=upload(speak()), consent=made[0].id)


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (lambda: silence(3), "silent"),
        (lambda: speak()[:8000], "too short"),
        (lambda: np.resize(speak(), 31 * 16_000), "too long"),
    ],
)
def test_a_sample_that_will_not_do(fleet, sample, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        enrol(fleet, upload(sample()))
    assert caught.value.param == "audio_sample"
