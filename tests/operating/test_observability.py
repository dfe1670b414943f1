import json
import re
import secrets

from tests.support.audio import speak, upload
from tests.support.processes import wait_until


def transcribe(client, text, **request):
    form = {"data": {"model": "asr", "language": "en"}, "files": {"file": upload(speak(text))}}
    return client.http.post("/v1/audio/transcriptions", **form | request)


def log_of(fleet):
    lines = fleet.process.output.rpartition("\n")[0].splitlines()
    return [json.loads(line) for line in lines if not line.startswith("voxfleet is ready")]


def test_one_trace_runs_from_the_client_through_every_process(keyed_fleet, collector):
    def spans():
        found = [each for each in collector.spans if each[1].trace_id.hex() == trace]
        return found if len(found) == 5 else None

    trace, parent = secrets.token_hex(16), secrets.token_hex(8)
    transcribe(keyed_fleet.red, "A trace.", headers={"traceparent": f"00-{trace}-{parent}-01"})
    names = {span.span_id.hex(): span.name for _, span in wait_until(spans)} | {parent: "client"}
    assert {(it, span.name, names[span.parent_span_id.hex()]) for it, span in spans()} == {
        ("voxfleet-gateway", "POST /v1/audio/transcriptions", "client"),
        ("voxfleet-gateway", "asr encoder task", "POST /v1/audio/transcriptions"),
        ("voxfleet-gateway", "asr decoder task", "POST /v1/audio/transcriptions"),
        ("voxfleet-encoder", "asr encoder", "asr encoder task"),
        ("voxfleet-decoder", "asr decoder", "asr decoder task"),
    }


def test_every_process_logs_the_requests_id(keyed_fleet):
    def lines():
        found = {
            it["process"]: it for it in log_of(keyed_fleet) if it.get("request_id") == request_id
        }
        return found if len(found) == 3 else None

    wait_until(lambda: not keyed_fleet.metric("voxfleet_jobs_pending"))
    request_id = transcribe(keyed_fleet.red, "A line in the log.").headers["x-request-id"]
    assert len({line["trace_id"] for line in wait_until(lines).values()}) == 1
    wanted = {"message": "POST /v1/audio/transcriptions", "status": 200, "caller": "red"}
    assert wanted.items() <= lines()["gateway"].items()


def test_server_timing_accounts_for_each_stage(keyed_fleet):
    header = transcribe(keyed_fleet.red, "The time it takes.").headers["server-timing"]
    steps = {name: float(ms) for name, ms in re.findall(r"([\w-]+);dur=([\d.]+)", header)}
    total = steps.pop("total")
    assert list(steps) == ["upload", "encoder-queue", "encoder", "decoder-queue", "decoder"]
    assert 0 < steps["encoder"] < sum(steps.values()) <= total


def test_metrics_follow_each_stage(keyed_fleet):
    counts = {
        "voxfleet_requests_total": {"route": "/v1/audio/speech", "status": "200"},
        "voxfleet_request_seconds_count": {"route": "/v1/audio/speech"},
        "voxfleet_queue_wait_seconds_count": {"role": "vocoder", "priority": "request"},
        "voxfleet_task_seconds_count": {"model": "voice"},
        "voxfleet_first_audio_seconds_count": {"model": "voice"},
    }

    def read():
        return [keyed_fleet.metric(name, **labels) for name, labels in counts.items()]

    before = read()
    keyed_fleet.red.speak("One line.")
    wait_until(lambda: read() == [count + 1 for count in before])
    assert keyed_fleet.metric("voxfleet_workers") == 3
    assert keyed_fleet.metric("voxfleet_model_ready") == 2
    assert keyed_fleet.metric("voxfleet_redis_up") == 1


def test_no_log_trace_or_metric_holds_a_key_or_a_callers_words(keyed_fleet, collector):
    red, word = keyed_fleet.red, "elephant"
    assert word in transcribe(red, f"I saw an {word} today.").text
    red.speak(f"An {word}.")
    for fields in ({"voice": word}, {"model": word}, {"speed": word}, {"background": True}):
        body = {"model": "tts-1", "voice": "alloy", "input": word} | fields
        red.http.post("/v1/audio/speech", json=body)
    red.http.post("/v1/audio/embeddings", data={"model": "asr"}, files={"file": (word, word)})
    red.http.get(f"/v1/jobs/{word}?{word}")
    red.http.get(f"/{word}", headers={"host": word, "origin": word})
    last = red.http.get("/v1/models", headers={"authorization": "Bearer sk-wrong-secret"})

    wait_until(lambda: not keyed_fleet.metric("voxfleet_jobs_pending"))
    wait_until(lambda: last.headers["x-request-id"] in str(collector.spans))
    for seen in (keyed_fleet.process.output, str(collector.spans), red.http.get("/metrics").text):
        assert not re.findall(rf"{word}|sk-\w+-secret", seen, re.IGNORECASE)
