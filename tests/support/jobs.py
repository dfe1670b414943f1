"""A gateway's jobs, as a client uses them."""

from tests.support.processes import wait_until


def submit(gateway, file, key=None, route="transcriptions", **fields):
    return gateway.http.post(
        f"/v1/audio/{route}",
        data={"model": "whisper-1", "background": "true"} | fields,
        files={"file": file},
        headers={"Idempotency-Key": key} if key else {},
    )


def submit_speech(gateway, text, **fields):
    body = {"model": "tts-1", "voice": "alloy", "input": text, "background": True}
    return gateway.http.post("/v1/audio/speech", json=body | fields)


def accepted(response):
    assert response.status_code == 202, response.text
    return response.json()["id"]


def state(gateway, job_id):
    return gateway.http.get(f"/v1/jobs/{job_id}").raise_for_status().json()


def ended(gateway, job_id):
    wait_until(lambda: state(gateway, job_id)["status"] not in ("queued", "running"), 240)
    return state(gateway, job_id)


def result(gateway, job_id, **query):
    assert (job := ended(gateway, job_id))["status"] == "completed", job
    return gateway.http.get(f"/v1/jobs/{job_id}/result", params=query)


def code_of(response):
    return response.status_code, response.json()["error"]["code"]
