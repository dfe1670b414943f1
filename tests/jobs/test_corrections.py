"""PATCH /v1/jobs/{id}, on jobs that earlier releases stored."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from starlette.testclient import TestClient

from tests.jobs.format_1 import MEETING, QUEUED, RELEASED, SPEECH
from tests.support.jobs import code_of
from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.updates import update_job
from voxfleet_gateway.schemas.corrections import JobChanges
from voxfleet_shared.errors import PreconditionError
from voxfleet_shared.formats import TranscriptFormat

EVENING = {"edits": [{"find": "morning", "replace": "evening"}]}


@pytest.fixture
def job(stored):
    return f"/v1/jobs/{stored(MEETING)}"


def results(http, job):
    replies = (http.get(f"{job}/result?response_format={each}") for each in TranscriptFormat)
    return [each.raise_for_status().text for each in replies]


def test_every_format_follows_and_the_original_comes_back(http, backend, job):
    original, etag, size = results(http, job), http.get(job).headers["etag"], used(backend)
    edits = [*EVENING["edits"], {"start": 3, "end": 4, "speaker": "C"}]
    reply = http.patch(job, json={"edits": edits, "speakers": {"C": "Cy"}})
    assert (reply.json()["edited"], reply.json()["speakers"]) == (True, {"A": "Ada", "C": "Cy"})
    assert all("Good evening." in it and "Cy" in it for it in results(http, job))
    assert not any("morning" in it or "2446" in it for it in results(http, job))
    assert {http.get(it).headers["etag"] for it in (job, f"{job}/result")} == {
        reply.headers["etag"]
    }
    assert (reply.headers["etag"] != etag, used(backend) > size) == (True, True)
    by_name = http.patch(job, json={"edits": [{"start": 3, "end": 4, "speaker": "Ada"}]})
    assert by_name.json()["speakers"] == {"A": "Ada"}
    reply = http.patch(job, json={"restore": True})
    assert (reply.json()["edited"], reply.headers["etag"], used(backend)) == (False, etag, size)
    assert results(http, job) == original


def test_a_job_of_the_first_release_can_be_corrected(http, stored):
    job = f"/v1/jobs/{stored(RELEASED)}"
    edits = [
        {"start": 0.96, "end": 1.22, "text": "red door", "speaker": "Ada"},
        {"start": 0, "end": 2, "speaker": "Ada"},
        {"find": "rained", "replace": "snowed"},
    ]
    assert http.patch(job, json={"edits": edits}).json()["speakers"] == {"Ada": None}
    text = http.get(f"{job}/result?response_format=text").text
    assert text == "Ada: We walked to the red door in the morning.\nThen it snowed.\n"
    assert "2\n00:00:04,140 --> " in http.get(f"{job}/result?response_format=srt").text
    for format in ("json", "diarized_json"):
        _, rest = http.get(f"{job}/result?response_format={format}").json()["segments"]
        assert (rest["speaker"], rest["text"]) == ("unknown", "Then it snowed.")


def test_a_translation_lists_its_words_for_an_editor(http, stored):
    header = RELEASED["job.json"].replace('"transcription"', '"translation"')
    result = f"/v1/jobs/{stored(RELEASED | {'job.json': header})}/result"
    reply = http.get(f"{result}?response_format=verbose_json&timestamp_granularities[]=word").json()
    assert (reply["task"], reply["words"][0]["word"]) == ("translate", "We")


def used(backend):
    return backend.volume.bytes_used(backend.key)


def test_a_refused_request_changes_nothing(http, job, stored):
    etag = http.patch(job, json=EVENING).headers["etag"]
    good = {"find": "Good", "replace": "Bad"}
    for body in (
        {},
        {"edits": [good, {"start": 2, "end": 2.5, "text": ""}], "speakers": {"B": "Bo"}},
        {"edits": [good], "restore": True, "speakers": {"Z": "Zoe"}},
    ):
        assert http.patch(job, json=body).status_code == 400
    unmatched = http.patch(job, json={"edits": [{"find": "absent", "replace": ""}]})
    assert unmatched.headers["etag"] == etag
    assert code_of(http.patch(f"/v1/jobs/{stored(QUEUED)}", json=EVENING))[1] == "job_not_finished"
    assert http.patch(f"/v1/jobs/{stored(SPEECH)}", json=EVENING).status_code == 400


def test_a_stale_if_match_is_refused(http, job):
    def rename(name, etag):
        return http.patch(job, json={"speakers": {"B": name}}, headers={"if-match": etag})

    etag = http.get(job).headers["etag"]
    assert rename("Bo", f'"other", W/{etag}').is_success
    assert code_of(rename("Bea", etag)) == (412, "precondition_failed")
    assert http.get(job).json()["speakers"]["B"] == "Bo"
    assert rename("Bea", "*").is_success


@pytest.mark.parametrize(("has_etag", "winners"), [(True, 1), (False, 6)])
def test_editors_on_two_gateways_lose_no_accepted_edit(http, backend, job, has_etag, winners):
    gateways, job_id = [backend, JobBackend(backend.settings)], job.rpartition("/")[2]
    etags, together = [http.get(job).headers["etag"]] if has_etag else None, Barrier(6)

    def append(number):
        gateway = gateways[number % 2]
        changes = JobChanges.parse({"edits": [{"find": "Hallo", "replace": f"Hallo {number}"}]})
        together.wait()
        with contextlib.suppress(PreconditionError):
            return update_job(gateway, gateway.jobs.find(job_id), changes, etags) and str(number)

    with ThreadPoolExecutor(6) as pool:
        accepted = list(filter(None, pool.map(append, range(6))))
    text = http.get(f"{job}/result?response_format=json").json()["text"]
    assert (sorted(filter(str.isdigit, text)), len(accepted)) == (accepted, winners)


def test_typed_text_is_never_a_subtitle_tag(http, job):
    http.patch(job, json={"edits": [{"start": 3, "end": 4, "text": "<b>a</b>\n\n2 --> {\\an8}"}]})
    for format in ("srt", "vtt"):
        text = http.get(f"{job}/result?response_format={format}").text
        assert ("<b>" in text, text.count("-->")) == (False, 2)


def test_damaged_edits_are_reported_and_can_be_undone(http, backend, job):
    http.patch(job, json=EVENING)
    path = backend.jobs.find(job.rpartition("/")[2]).folder / "edited.jsonl"
    for size in (100, 3):
        path.write_bytes(path.read_bytes()[:size])
        assert code_of(http.get(f"{job}/result")) == (500, "job_damaged")
    assert not http.patch(job, json={"restore": True}).json()["edited"]
    assert "morning" in http.get(f"{job}/result").text


def test_edits_count_towards_the_quota(backend, job):
    full = JobBackend(backend.settings.model_copy(update={"max_storage_mb": 0}))
    reply = TestClient(create_app(full)).patch(job, json=EVENING)
    assert code_of(reply) == (507, "storage_quota_exceeded")


def test_a_kept_recording_outlasts_the_sweep_and_is_never_a_page(http, backend, stored):
    header = MEETING["job.json"].replace('"meeting.mp3"', '"a.html","keep_audio":true')
    job = stored(QUEUED | MEETING | {"job.json": header})
    backend.jobs.sweep()
    reply = http.get(f"/v1/jobs/{job}/audio")
    assert (reply.text, reply.headers["content-type"]) == ("recording", "application/octet-stream")
    assert not (backend.jobs.find(job).folder / "request.json").exists()
