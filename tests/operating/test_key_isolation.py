"""What one key stores does not exist for another."""

import openai
import pytest
from safetensors.numpy import save_file

from tests.support.audio import SENTENCE, silence, speak, upload, words
from tests.support.processes import wait_until
from tests.support.speech import enrol


def submit(client, key):
    form = {"data": {"model": "asr", "background": "true"}, "files": {"file": upload(speak())}}
    headers = {"idempotency-key": key}
    return client.http.post("/v1/audio/transcriptions", headers=headers, **form).json()["id"]


def ids(client, path):
    return [each["id"] for each in client.http.get(path).json()["data"]]


def test_jobs(keyed_fleet):
    red, blue, default = keyed_fleet.red, keyed_fleet.blue, keyed_fleet.default
    jobs = {client: submit(client, "the same") for client in (red, blue, default)}
    assert len(set(jobs.values())) == 3
    path = f"/v1/jobs/{jobs[red]}"
    wait_until(lambda: red.http.get(path).json()["status"] == "completed")
    for other in (blue, default):
        assert ids(other, "/v1/jobs") == ids(other, "/v1/jobs?idempotency_key=the same")
        assert ids(other, "/v1/jobs") == [jobs[other]]
        tries = [
            other.http.get(path),
            other.http.get(f"{path}/result"),
            other.http.get(f"/v1/jobs?after={jobs[red]}"),
            other.http.patch(path, json={"speakers": {}}),
            other.http.post(f"{path}/cancel"),
            other.http.delete(path),
        ]
        assert [each.status_code for each in tries] == [404] * 6
    assert words(red.http.get(f"{path}/result").json()["text"]) == words(SENTENCE)
    assert (keyed_fleet.folder / "data/jobs" / jobs[default]).is_dir()  # As before there were keys.


def test_voices_and_consents(keyed_fleet):
    red, blue = keyed_fleet.red, keyed_fleet.blue
    voice = enrol(red, upload(speak()), transcript=SENTENCE)
    assert voice.id in ids(red, "/v1/audio/voices")
    assert voice.id not in ids(blue, "/v1/audio/voices")
    assert ids(blue, "/v1/audio/voice_consents") == []
    assert blue.http.delete(f"/v1/audio/voices/{voice.id}").status_code == 404
    with pytest.raises(openai.NotFoundError):
        blue.sdk.audio.voices.create(name="A", audio_sample=upload(speak()), consent=voice.consent)
    for name in (voice.id, voice.name):
        with pytest.raises(openai.BadRequestError, match="no model here clones"):
            red.speak("Hello.", name)
        with pytest.raises(openai.BadRequestError, match="unknown voice"):
            blue.speak("Hello.", name)


def test_embeddings_and_their_cache(keyed_fleet):
    def embed(client):
        before = keyed_fleet.metric("voxfleet_embedding_lookups_total", result="hit")
        made = client.http.post("/v1/audio/embeddings", data={"model": "asr"}, files=file).json()
        hits = keyed_fleet.metric("voxfleet_embedding_lookups_total", result="hit") - before
        return f"/v1/audio/embeddings/{made['id']}", hits

    file = {"file": upload(speak())}
    wait_until(lambda: not keyed_fleet.metric("voxfleet_jobs_pending"))
    (path, *_), *others = [
        embed(each) for each in (keyed_fleet.red, keyed_fleet.red, keyed_fleet.blue)
    ]
    assert [hits for _, hits in others] == [1, 0]
    assert [each.http.get(path).status_code for each in (keyed_fleet.red, keyed_fleet.blue)] == [
        200,
        404,
    ]


def test_a_key_has_its_own_audio_length_limit(keyed_fleet):
    assert keyed_fleet.red.transcribe(upload(silence(61))).text == ""
    with pytest.raises(openai.APIStatusError, match="max_audio_s"):
        keyed_fleet.blue.transcribe(upload(silence(61)))


def test_speakers(keyed_fleet):
    red, blue = keyed_fleet.red, keyed_fleet.blue
    # This fleet has no speaker model with which to enrol anyone.
    refused = red.http.post("/v1/speakers", data={"name": "Ada"}, files={"file": upload(speak())})
    assert refused.json()["error"]["code"] == "unsupported_model"
    (folder := keyed_fleet.folder / "data/keys/red/speakers").mkdir(parents=True, exist_ok=True)
    speaker = f"spk_{'0' * 32}"
    save_file({}, folder / f"{speaker}.safetensors", {"format": "1", "name": "Ada"})
    assert (ids(red, "/v1/speakers"), ids(blue, "/v1/speakers")) == ([speaker], [])
    statuses = [each.http.delete(f"/v1/speakers/{speaker}").status_code for each in (blue, red)]
    assert statuses == [404, 200]
