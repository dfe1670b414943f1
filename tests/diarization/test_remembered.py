"""/v1/speakers and `identify`, with the default speaker model."""

import contextlib

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.diarization.test_requests import codes, diarize, speakers
from tests.support.audio import silence, speak, upload
from tests.support.jobs import accepted, ended, submit
from tests.support.speakers import LINES, conversation

SPEAKERS = "/v1/speakers"


@pytest.fixture(scope="module")
def talk():
    return upload(conversation("woman", "man", "woman", "man")[0])


@pytest.fixture
def remember(fleet):
    def create(name, voice=None, **fields):
        body = {"json": fields | {"name": name}}
        if voice:
            sample = upload(speak(" ".join(LINES[4:]), voice))
            body = {"data": {"name": name}, "files": {"file": sample}}
        reply = fleet.http.post(SPEAKERS, **body).raise_for_status().json()
        stack.callback(fleet.http.delete, f"{SPEAKERS}/{reply['id']}")
        return reply

    with contextlib.ExitStack() as stack:
        yield create


def test_a_speaker_is_named_only_when_asked_and_until_forgotten(fleet, remember, talk):
    john, cori = remember("John", "man"), remember("Cori", "british")
    assert fleet.http.get(SPEAKERS).json() == {"object": "list", "data": [cori, john]}
    reply = diarize(fleet, talk, identify=True)
    assert (speakers(reply), codes(reply)) == (["A", "John"] * 2, [])
    assert speakers(diarize(fleet, talk)) == list("ABAB")
    assert fleet.http.delete(f"{SPEAKERS}/{john['id']}").json()["deleted"]
    assert speakers(diarize(fleet, talk, identify=True)) == list("ABAB")
    assert fleet.http.delete(f"{SPEAKERS}/{john['id']}").status_code == 404


def test_a_jobs_label_is_remembered_after_the_job_is_deleted(fleet, remember, talk):
    ended(fleet, job := accepted(submit(fleet, talk, diarize="true")))
    assert fleet.http.get(SPEAKERS).json()["data"] == []
    unknown = fleet.http.post(SPEAKERS, data={"name": "Ada", "job": job, "label": "Q"})
    assert (unknown.status_code, unknown.json()["error"]["param"]) == (400, "label")
    remember("Ada", job=job, label="A")
    fleet.http.delete(f"/v1/jobs/{job}")
    other = accepted(submit(fleet, upload(speak(LINES[5], "woman")), identify="true"))
    assert ended(fleet, other)["speakers"] == {"Ada": None}


def test_a_label_whose_words_were_given_away_is_not_remembered(fleet, remember, talk):
    ended(fleet, job := accepted(submit(fleet, talk, diarize="true")))
    edit = {"start": 0, "end": 600, "spoken_by": "A", "speaker": "C"}
    fleet.http.patch(f"/v1/jobs/{job}", json={"edits": [edit]}).raise_for_status()
    for label in "AC":
        reply = fleet.http.post(SPEAKERS, json={"name": "Ada", "job": job, "label": label})
        assert reply.json()["error"]["code"] == "speaker_has_no_voiceprint"
    assert remember("Bob", job=job, label="B")["name"] == "Bob"


def test_a_job_that_was_not_diarized_has_no_voiceprints(fleet, talk):
    ended(fleet, job := accepted(submit(fleet, talk)))
    reply = fleet.http.post(SPEAKERS, json={"name": "Ada", "job": job, "label": "A"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "job_has_no_voiceprints")


def test_another_models_voiceprint_is_made_again_or_else_reported(fleet, remember, talk):
    folder = fleet.folder / "data" / "speakers"

    def as_from_another_model(speaker, name, digit, keeps_audio):
        path = folder / f"{speaker['id']}.safetensors"
        with safe_open(path, "numpy") as file:
            fields = file.metadata() | {"name": name}
        fields["voiceprint"] = fields["voiceprint"].replace('"weights":"', '"weights":"other')
        save_file(load_file(path) if keeps_audio else {}, folder / "copy", fields)
        (folder / "copy").rename(folder / f"spk_{digit * 32}.safetensors")
        fleet.http.delete(f"{SPEAKERS}/{speaker['id']}")

    as_from_another_model(remember("x", "man"), "John", "1", keeps_audio=True)
    as_from_another_model(remember("x", "woman"), "Linda", "2", keeps_audio=False)
    reply = diarize(fleet, talk, identify=True)
    deleted = [fleet.http.delete(f"{SPEAKERS}/spk_{digit * 32}").status_code for digit in "12"]
    assert (speakers(reply), codes(reply)) == (["A", "John"] * 2, ["voiceprint_outdated"])
    assert "'Linda'" in reply["warnings"][0]["message"]
    assert deleted == [200, 200]


@pytest.mark.parametrize(
    ("fields", "file", "status", "param"),
    [
        ({"name": "Ada"}, upload(silence(3)), 400, "file"),
        ({"name": "Ada"}, ("a.wav", b"not audio"), 400, "file"),
        ({"name": "Ada"}, None, 400, "file"),
        ({"name": "A\nda"}, upload(silence(3)), 400, "name"),
        ({"name": "Ada", "label": "A"}, upload(silence(3)), 400, "label"),
        ({"name": "Ada", "job": "job_1", "label": "A"}, upload(silence(3)), 400, "job"),
        ({"name": "Ada", "job": "job_1"}, None, 400, "label"),
        ({"name": "Ada", "job": "../voices", "label": "A"}, None, 404, None),
    ],
)
def test_a_bad_enrolment_is_explained(fleet, fields, file, status, param):
    reply = fleet.http.post(SPEAKERS, data=fields, files=file and {"file": file})
    assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)
