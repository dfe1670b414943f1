"""Jobs on real workers. Only processes of this test's own fleet are signalled."""

import contextlib
import io
import itertools
import json
import signal
import socket
import wave
from concurrent.futures import ThreadPoolExecutor
from shutil import disk_usage

import numpy as np
import pytest

from tests.support.audio import SENTENCE, encode, silence, speak, tone, upload, words
from tests.support.fleets import compact_fleet
from tests.support.jobs import accepted, code_of, ended, result, state, submit, submit_speech
from tests.support.processes import Gateway, wait_until
from tests.support.stubs import until
from voxfleet_gateway.jobs.records import JobHeader, StoredRequest
from voxfleet_gateway.jobs.runner import JobRunner
from voxfleet_gateway.jobs.store import JobBackend, make_job_id
from voxfleet_gateway.jobs.views import view
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings

pytestmark = pytest.mark.survival

ROLES = ("encoder", "decoder", "vocoder")
CONFIG = {
    "models": {
        "asr": {"family": "whisper", "source": "openai/whisper-tiny"},
        "voice": {"family": "piper", "source": "rhasspy/piper-voices"},
    },
    "bus": {"cache_mb": 0},
    "max_upload_mb": 4,
    "max_audio_s": 600,
    "outbound_hosts": ["127.0.0.1"],
    "webhook_secret": "secret",
}
PLACES = ["window", "garden", "mountain", "river", "kitchen", "station", "forest", "school"]
SENTENCES = [f"We walked to the {place} in the morning." for place in PLACES]
ROUTE = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with compact_fleet(tmp_path_factory.mktemp("jobs"), CONFIG, ROLES) as running:
        yield running


@pytest.fixture(scope="module")
def walk():
    """A window for each place."""
    return upload(*(part for sentence in SENTENCES for part in (speak(sentence), silence(4))))


@contextlib.contextmanager
def paused(fleet, name):
    fleet.processes[name].popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        fleet.processes[name].popen.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def paused_midway(fleet, name, job):
    """Chunks end out of order, so a job with two done may have no progress to report yet."""
    for done in itertools.count(2):
        wait_until(lambda done=done: len(journal_entries(fleet, job)) >= done)
        with paused(fleet, name):
            try:
                wait_until(lambda: state(fleet, job)["progress"], seconds=5)
            except TimeoutError:
                continue
            yield
            return


def folder_of(fleet, job_id):
    return fleet.folder / "data" / "jobs" / job_id


def journal_entries(fleet, job_id):
    answers = (folder_of(fleet, job_id) / "work" / "answers").glob("*")
    return [path for path in answers if not path.suffix]


def chunk_count(gateway, source):
    return gateway.metric("voxfleet_job_pieces_total", source=source)


def test_a_job_gives_what_the_route_gives_in_every_format(fleet):
    file = upload(speak())
    job = fleet.transcribe(file, extra_body={"background": True})
    assert job.status in ("queued", "running")
    assert words(result(fleet, job.id).json()["text"]) == words(SENTENCE)
    for options in (
        {"response_format": "text"},
        {"response_format": "vtt", "max_line_width": "20"},
        {"response_format": "verbose_json", "timestamp_granularities[]": "word"},
    ):
        direct = fleet.http.post(ROUTE, data={"model": "asr"} | options, files={"file": file})
        fetched = result(fleet, job.id, **options)
        assert fetched.text == direct.text
        assert fetched.headers["content-type"] == direct.headers["content-type"]
    assert "diarize=true" in result(fleet, job.id, response_format="diarized_json").text
    done = state(fleet, job.id)
    assert (done["progress"], done["model"], done["name"]) == (1, "asr", "speech.wav")
    assert not (folder_of(fleet, job.id) / "input").exists()


def test_a_translation_keeps_the_options_that_it_was_submitted_with(fleet):
    options = {"response_format": "srt", "max_line_width": "12"}
    job = accepted(submit(fleet, upload(speak()), route="translations", **options))
    assert result(fleet, job).text.startswith("1\n00:00:00,")
    lines = result(fleet, job, response_format="vtt").text.splitlines()
    assert max(len(line) for line in lines if "-->" not in line) <= 12
    assert result(fleet, job, response_format="verbose_json").json()["task"] == "translate"


def test_a_call_is_labelled_and_renamed(fleet):
    first, second = speak(SENTENCES[0]), speak(SENTENCES[1])
    call = np.stack([np.r_[first, 0 * second], np.r_[0 * first, second]])
    job = accepted(submit(fleet, ("call.wav", encode(call)), channels="separate"))
    assert ended(fleet, job)["speakers"] == {"A": None, "B": None}
    assert result(fleet, job, response_format="text").text.startswith("A: ")
    fleet.http.patch(f"/v1/jobs/{job}", json={"speakers": {"B": "Bo"}})
    segments = result(fleet, job, response_format="diarized_json").json()["segments"]
    assert [(each["speaker"], words(each["text"])) for each in segments] == [
        ("A", words(SENTENCES[0])),
        ("Bo", words(SENTENCES[1])),
    ]


def test_speech(fleet):
    job = accepted(submit_speech(fleet, SENTENCE, response_format="wav", seed=1))
    response = result(fleet, job)
    assert response.headers["content-type"] == "audio/wav"
    assert response.headers["x-voxfleet-warnings"] == "seed_ignored"
    with wave.open(io.BytesIO(response.content)) as wav:
        seconds = wav.getnframes() / wav.getframerate()
    assert 2 < seconds == pytest.approx(state(fleet, job)["duration"], abs=0.01)
    estimate = json.loads((folder_of(fleet, job) / "job.json").read_text())["work_bytes"]
    assert 2 < estimate / len(response.content) < 5  # The journal is larger than a WAV.
    assert result(fleet, job, response_format="mp3").status_code == 400


def test_speech_has_words_and_subtitles_without_asking_and_fits_its_estimate(fleet):
    text = "# Prices\n\nIt is **$7**. No. OK?"
    job = accepted(submit_speech(fleet, text, response_format="pcm", speed=0.5))
    timings, audio = result(fleet, job, response_format="json").json(), result(fleet, job)
    found = timings["words"]
    assert [each["word"] for each in found] == ["Prices", "It", "is", "$7", "No.", "OK?"]
    assert (timings["offsets"], "warnings" in timings) == ([2, 10, 13, 18, 24, 28], False)
    assert found[1]["start"] - found[0]["end"] > 1
    assert 0 <= len(audio.content) / 48_000 - found[-1]["end"] < 1
    cues = result(fleet, job, response_format="srt").text.strip().split("\n\n")
    assert [cue.split("\n")[2] for cue in cues] == ["Prices", "It is $7.", "No.", "OK?"]
    estimate = json.loads((folder_of(fleet, job) / "job.json").read_text())["work_bytes"]
    assert estimate > len(audio.content) * (1 + 4 / 3)  # The journal has it again, in base64.


async def test_speech_that_outgrows_its_estimate_stops_at_the_reserve(fleet, tmp_path, monkeypatch):
    backend = JobBackend(
        Settings(redis_url=fleet.redis.url, data_dir=tmp_path, jobs={"lease_s": 1})
    )
    header = JobHeader(format=1, kind="speech", created_at=1, model="voice", name="")
    fields = {"model": "voice", "voice": "alloy", "input": "Go."}
    job, usage = (
        backend.jobs.add(make_job_id(None), header, StoredRequest(fields=fields), None),
        disk_usage("/"),
    )

    def low_once_begun(_):
        return usage._replace(free=(10 if any(job.work.glob("*/speech")) else 1000) << 20)

    monkeypatch.setattr("shutil.disk_usage", low_once_begun)
    async with backend.running(), background_tasks(JobRunner(backend).run()):
        await until(lambda: view(backend, job.folder)["waiting_for"] == "disk")
        monkeypatch.undo()
        await until(job.outcome)
    assert job.outcome().status == "completed"


def test_what_could_never_be_done_is_refused_at_once(fleet):
    before, file = fleet.http.get("/v1/jobs").json()["first_id"], upload(tone(1))
    sixteen = io.BytesIO()
    with wave.open(sixteen, "wb") as wav:
        wav.setparams((16, 2, 8000, 0, "NONE", ""))
        wav.writeframes(bytes(32 * 800))
    names = {"known_speaker_names[]": ["Agent", "Caller"]}
    refusals = [
        (submit(fleet, ("a.wav", sixteen.getvalue()), channels="separate"), "channels"),
        (submit(fleet, file, channels="separate", **names), "known_speaker_names"),
        (submit(fleet, ("a.mp3", b"Dear diary")), "file"),
        (submit(fleet, file, model="nova-3"), "model"),
        (submit(fleet, file, language="klingon"), "language"),
        (submit(fleet, file, stream="true"), "stream"),
        (submit(fleet, file, background="perhaps"), "background"),
        (submit_speech(fleet, "Hello.", voice="nobody"), "voice"),
        (submit_speech(fleet, "Hello.", stream_format="sse"), "stream_format"),
    ]
    assert [each.json()["error"]["param"] for each, _ in refusals] == [p for _, p in refusals]
    assert fleet.http.get("/v1/jobs").json()["first_id"] == before


def test_what_a_worker_refuses_fails_the_job(fleet):
    keywords = [f"term{n}" for n in range(200)]
    job = accepted(submit(fleet, upload(speak()), model="asr", keywords=keywords))
    assert "holds 223" in ended(fleet, job)["error"]["message"]
    assert code_of(fleet.http.get(f"/v1/jobs/{job}/result")) == (409, "job_failed")


def test_a_damaged_recording_gives_its_readable_part(fleet):
    name, data = upload(speak(), silence(10))
    file = name, data[: len(data) // 2]
    for body in (
        fleet.transcribe(file).model_dump(),
        result(fleet, accepted(submit(fleet, file))).json(),
    ):
        assert words(body["text"]) == words(SENTENCE)
        assert [each["code"] for each in body["warnings"]] == ["damaged_audio"]


def test_a_large_body_is_refused_before_it_is_sent(fleet):
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: here\r\nContent-Length: {5 << 20}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", fleet.http.base_url.port)) as connection:
        connection.sendall(head.encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_chunked_body_is_refused_before_its_end(fleet):
    head = (
        f"POST {ROUTE} HTTP/1.1\r\nHost: here\r\nTransfer-Encoding: chunked\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
    )
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    part += bytes(5 << 20)
    with socket.create_connection(("127.0.0.1", fleet.http.base_url.port)) as connection:
        connection.sendall(f"{head}{len(part):x}\r\n".encode() + part + b"\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("background", ["true", "false"])
def test_a_refusal_names_the_limit(fleet, background):
    hours = encode(tone(0.1), "matroska", starts=(0, 3000, 6000))
    for data, limit in [(hours, "600 s"), (bytes((4 << 20) + 1), "4 MB"), (bytes(9 << 20), "4 MB")]:
        response = submit(fleet, ("a.wav", data), background=background)
        assert (response.status_code, limit in response.json()["error"]["message"]) == (413, True)
    assert code_of(submit(fleet, ("a.wav", bytes(4 << 20)))) == (400, "invalid_audio")


def test_cancelling_withdraws_the_work(fleet, walk):
    with paused(fleet, "decoder-1"):
        job = accepted(submit(fleet, walk))
        wait_until(lambda: fleet.tasks("waiting", "decoder"))
        queues = fleet.http.get("/v1/fleet").json()["queues"]
        assert {queue["priority"] for queue in queues if queue["waiting"]} == {"background"}
        assert code_of(fleet.http.get(f"/v1/jobs/{job}/result")) == (409, "job_not_finished")
        assert fleet.http.delete(f"/v1/jobs/{job}").json()["status"] == "cancelled"
        wait_until(lambda: not fleet.tasks("waiting") + fleet.tasks("running"))
    assert code_of(fleet.http.get(f"/v1/jobs/{job}/result")) == (409, "job_cancelled")
    assert fleet.http.delete(f"/v1/jobs/{job}").json()["deleted"]
    assert code_of(fleet.http.get(f"/v1/jobs/{job}")) == (404, "job_not_found")


def test_two_gateways_run_each_job_once(fleet):
    process = fleet.start("second", "gateway")
    second = Gateway(process.wait_for_output(r" at (http\S+)")[1])
    gateways, file = (fleet, second), upload(speak())
    with contextlib.closing(fleet.processes.pop("second")), second.http:
        wait_until(second.is_ready)
        before = fleet.metric("voxfleet_job_starts_total")
        with ThreadPoolExecutor(10) as pool:
            replies = [
                [pool.submit(submit, each, file, f"key {n}") for each in gateways] for n in range(6)
            ]
        jobs = [{accepted(reply.result()) for reply in pair} for pair in replies]
        assert [len(pair) for pair in jobs] == [1] * 6
        for [job] in jobs:
            assert words(result(second, job).json()["text"]) == words(SENTENCE)
        assert sum(each.metric("voxfleet_job_starts_total") for each in gateways) == before + 6
    assert {accepted(submit(fleet, file, "key 0"))} == jobs[0]
    for other in (
        submit(fleet, upload(tone(1)), "key 0"),
        submit(fleet, file, "key 0", prompt="A"),
    ):
        assert code_of(other) == (409, "idempotency_conflict")


def test_every_process_is_killed_in_the_middle(fleet, walk):
    before = chunk_count(fleet, "worker")
    text = result(fleet, accepted(submit(fleet, walk, language="en"))).json()["text"]
    assert [word for word in words(text) if word in PLACES] == PLACES
    windows = chunk_count(fleet, "worker") - before

    speech = accepted(submit_speech(fleet, " ".join(SENTENCES * 2), response_format="pcm"))
    with paused_midway(fleet, "vocoder-2", speech):
        job = accepted(submit(fleet, walk, language="en"))
        with paused_midway(fleet, "decoder-1", job):
            assert {state(fleet, each)["status"] for each in (job, speech)} == {"running"}
            for process in fleet.processes.values():
                process.popen.kill()
                process.popen.wait()
            fleet.redis.kill()
    kept = len(journal_entries(fleet, job)) + len(journal_entries(fleet, speech))

    fleet.redis.start()
    for number, role in enumerate(ROLES):
        fleet.start(f"{role}-{number}", "worker", role)
    fleet.start_gateway(VOXFLEET_JOBS__LEASE_S="2")  # It must wait out the dead one's leases.
    assert result(fleet, job).json()["text"] == text
    assert len(result(fleet, speech).content) / 48_000 > 1.5 * len(SENTENCES * 2)
    timings = result(fleet, speech, response_format="json").json()
    assert [each["word"] for each in timings["words"]] == " ".join(SENTENCES * 2).split()
    starts = [each["start"] for each in timings["words"]]
    assert starts == sorted(set(starts))
    assert 0 <= timings["duration"] - timings["words"][-1]["end"] < 0.6
    assert chunk_count(fleet, "disk") == kept
    assert chunk_count(fleet, "worker") == windows + len(SENTENCES * 2) - kept


def test_a_program_sends_a_url_and_is_called_back(fleet, web):
    recording = upload(speak())[1]
    web.replies = {"/a%20b.wav": [(200, {}, recording)], "/hook": [(200, {}, b"")]}
    form = {"model": "whisper-1", "url": f"{web.url}/a%20b.wav?token=1"}
    assert words(fleet.http.post(ROUTE, data=form).json()["text"]) == words(SENTENCE)
    form |= {"background": "true", "keep_audio": "true", "callback_url": f"{web.url}/hook"}

    def send(ticket):
        fields, key = form | {"metadata[ticket]": ticket}, {"Idempotency-Key": "by-url"}
        return fleet.http.post(ROUTE, data=fields, headers=key)

    job = accepted(send("42"))
    assert accepted(send("42")) == job
    assert code_of(send("43")) == (409, "idempotency_conflict")
    spoken = accepted(
        submit_speech(fleet, "Hi.", callback_url=f"{web.url}/hook", metadata={"n": 1})
    )
    wait_until(lambda: len(web.received) == 4, 240)
    events = [json.loads(each.body) for each in web.received if each.method == "POST"]
    assert {it["data"]["id"]: (it["type"], it["data"]["metadata"]) for it in events} == {
        job: ("job.completed", {"ticket": "42"}),
        spoken: ("job.completed", {"n": 1}),
    }
    assert (state(fleet, job)["name"], state(fleet, spoken)["warnings"]) == ("a b.wav", [])
    part = fleet.http.get(f"/v1/jobs/{job}/audio", headers={"range": "bytes=4-"})
    assert (part.status_code, part.content) == (206, recording[4:])
    assert code_of(fleet.http.get(f"/v1/jobs/{spoken}/audio")) == (404, "audio_not_found")
    web.replies["/login"] = [(200, {}, b"<html>Sign in</html>")]
    error = fleet.http.post(ROUTE, data=form | {"url": f"{web.url}/login"}).json()["error"]
    assert (error["code"], error["param"]) == ("invalid_audio", "url")
