import contextlib
import json
import os
import shutil
import signal

import numpy as np
import pytest

from tests.support.audio import RATE, SENTENCE, encode, silence, speak, upload, words
from tests.support.processes import VOXFLEET, Process, isolated_environment, wait_until
from tests.support.speakers import conversation
from voxfleet.files import find_recordings
from voxfleet.transcription.outputs import Provenance, plan_outputs
from voxfleet_shared.errors import SetupError
from voxfleet_shared.formats import TranscriptFormat


def job_ids(fleet):
    return {job["id"] for job in fleet.http.get("/v1/jobs?limit=100").json()["data"]}


def below(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_folders_are_mirrored_and_names_never_clash(tmp_path):
    for name in ("a/x.WAV", "a/x.mp3", "a/notes.txt", "a/._x.mp3", "a/.git/y.wav", "b/deep/x.mp3"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    files, out = find_recordings([tmp_path / "a", tmp_path / "b"]), tmp_path / "out"
    kinds = [TranscriptFormat.JSON, TranscriptFormat.VERBOSE_JSON]
    provenance = Provenance(tmp_path / "records", None)
    plans = plan_outputs(files, kinds, None, out, False, provenance)
    assert [str(path.relative_to(out)) for d in plans for path in d.targets.values()] == [
        f"{stem}{suffix}"
        for stem in ("a/x.WAV", "a/x.mp3", "b/deep/x")
        for suffix in (".json", ".verbose.json")
    ]
    with pytest.raises(SetupError, match="several formats need --output-dir"):
        plan_outputs(files, kinds, None, None, False, provenance)
    with pytest.raises(SetupError, match="holds no audio"):
        find_recordings([out])


def test_a_file_is_done_only_for_the_recording_options_and_format_that_made_it(tmp_path):
    def run(options, kind=TranscriptFormat.JSON, recording="a.wav"):
        files, folder = find_recordings([tmp_path / recording]), tmp_path / "out"
        provenance = Provenance(tmp_path / "notes", options)
        [plan] = plan_outputs(files, [kind], None, folder, False, provenance)
        for target in plan.targets.values():
            plan.write(kind, target, "{}")
        return "written" if plan.targets else "kept" if plan.unrecorded else "done"

    for name in ("a.wav", "a.mp3"):
        (tmp_path / name).touch()
    for change in ({}, {"kind": TranscriptFormat.VERBOSE_JSON}, {"recording": "a.mp3"}, {}):
        assert [run(["Ada"], **change) for _ in range(2)] == ["written", "done"]
    assert [run(["Bo"]) for _ in range(2)] == ["written", "done"]
    assert below(tmp_path / "out") == {"a.json"}
    (tmp_path / "out" / "a.json").write_text("Corrected by hand.")
    assert run(["Cy"]) == "kept"


@pytest.mark.commands
def test_a_folder_is_done_once_in_several_formats(voxfleet, fleet, tmp_path):
    (tmp_path / "calls" / "may").mkdir(parents=True)
    for name in ("one.wav", "may/two.wav"):
        shutil.copy(tmp_path / "speech.wav", tmp_path / "calls" / name)
    command, before = ("transcribe", "calls", "--output-dir", "out"), job_ids(fleet)
    assert voxfleet(*command, "-f", "srt,text", "--url", fleet.url).returncode == 0
    assert below(tmp_path / "out") == {"one.srt", "one.txt", "may/two.srt", "may/two.txt"}
    assert words((tmp_path / "out" / "may" / "two.txt").read_text()) == words(SENTENCE)

    again = voxfleet(*command, "-f", "srt", "-f", "text")
    assert (again.stderr.count("already done"), "starting" in again.stderr) == (2, False)

    os.utime(tmp_path / "calls" / "one.wav")
    (tmp_path / "out" / "one.txt").write_text("Stale.")
    os.utime(tmp_path / "out" / "one.txt", (1, 1))
    voxfleet(*command, "-f", "text,json", "--url", fleet.url)
    assert words((tmp_path / "out" / "one.txt").read_text()) == words(SENTENCE)
    assert json.loads((tmp_path / "out" / "may" / "two.json").read_text())["text"]
    assert len(job_ids(fleet) - before) == 3  # Only the file that changed was transcribed again.

    hinted = [voxfleet(*command, "--keyword", "Ada", "--url", fleet.url).stderr for _ in range(2)]
    assert [(it.count("wrote"), it.count("already done")) for it in hinted] == [(2, 0), (0, 2)]
    assert len(job_ids(fleet) - before) == 5


@pytest.mark.commands
def test_speakers_are_named_by_voice_or_by_channel(voxfleet, fleet, tmp_path):
    def names(*arguments):
        result = voxfleet("transcribe", *arguments, "--url", fleet.url)
        return [line.partition(": ")[0] for line in result.stdout.splitlines()]

    samples, turns = conversation("woman", "man", "woman", "man")
    is_first = np.arange(len(samples)) < turns[1]["start"] * RATE
    (tmp_path / "talk.wav").write_bytes(encode(samples))
    (tmp_path / "call.wav").write_bytes(encode([samples * ~is_first, samples * is_first]))
    assert names("talk.wav", "--known-speaker", "Ada L=speech.wav") == ["Ada L", "A"] * 2
    channels = "--known-speaker", "Left", "--known-speaker", "Right"
    assert names("call.wav", "--by-channel", *channels) == ["Right", "Left"]


@pytest.mark.commands
def test_an_interrupted_command_reattaches(voxfleet, fleet, tmp_path):
    (tmp_path / "long.wav").write_bytes(upload(*[speak(), silence(4)] * 6)[1])
    arguments, before = ("transcribe", "long.wav", "--url", fleet.url), job_ids(fleet)
    first = Process([*VOXFLEET, *arguments], tmp_path / "log", isolated_environment(tmp_path))
    with contextlib.closing(first):
        [job] = wait_until(lambda: job_ids(fleet) - before)
        first.popen.send_signal(signal.SIGINT)
        assert first.popen.wait() == 130
    second = voxfleet(*arguments)
    assert f"reattached to {job}" in second.stderr
    assert words(second.stdout) == words(SENTENCE) * 6
    assert job_ids(fleet) - before == {job}


@pytest.mark.commands
def test_the_same_command_cancels_its_job(voxfleet, fleet, tmp_path):
    (tmp_path / "long.wav").write_bytes(upload(*[speak(), silence(4)] * 200)[1])
    arguments, before = ("transcribe", "long.wav", "--url", fleet.url), job_ids(fleet)
    first = Process([*VOXFLEET, *arguments], tmp_path / "log", isolated_environment(tmp_path))
    with contextlib.closing(first):
        [job] = wait_until(lambda: job_ids(fleet) - before)
        assert "long.wav: cancelled" in voxfleet(*arguments, "--cancel").stderr
        assert first.popen.wait() == 1
    assert fleet.http.get(f"/v1/jobs/{job}").json()["status"] == "cancelled"


@pytest.mark.commands
def test_a_private_fleet_resumes_too(voxfleet, tmp_path):
    (tmp_path / "long.wav").write_bytes(upload(*[speak(), silence(4)] * 6)[1])
    config = {"models": {"asr": {"source": "openai/whisper-tiny", "threads": 1}}}
    (tmp_path / "fleet.yaml").write_text(json.dumps(config))
    arguments = "transcribe", "long.wav", "--config", "fleet.yaml"
    first = Process([*VOXFLEET, *arguments], tmp_path / "log", isolated_environment(tmp_path))
    with contextlib.closing(first):
        [job] = wait_until(lambda: list(tmp_path.glob("data/runs/*/jobs/job_*")), 240)
        first.popen.kill()
    second = voxfleet(*arguments)
    assert f"reattached to {job.name}" in second.stderr
    assert words(second.stdout) == words(SENTENCE) * 6
    assert not list(tmp_path.glob("data/runs/*"))


@pytest.mark.commands
def test_subtitle_options_and_markdown(voxfleet, fleet, tmp_path):
    (tmp_path / "talk.wav").write_bytes(encode(speak()))
    options = "--url", fleet.url, "--max-line-width", "24", "--max-line-count", "1"
    done = voxfleet("transcribe", "talk.wav", "-f", "srt,markdown", "--output-dir", ".", *options)
    assert done.returncode == 0, done.stderr
    cues = [cue.splitlines()[2:] for cue in (tmp_path / "talk.srt").read_text().split("\n\n")[:-1]]
    assert all(len(cue) == 1 and len(cue[0]) <= 24 for cue in cues)
    text = " ".join(cue[0] for cue in cues)
    assert words(text) == words(SENTENCE)
    assert (tmp_path / "talk.md").read_text() == f"[00:00:00] {text}\n"
    refused = voxfleet("transcribe", "talk.wav", "-o", "talk.md", *options)
    assert "--max-line-width needs --format srt or vtt" in refused.stderr


def test_redaction_never_keeps_an_unmasked_file(voxfleet, fleet, tmp_path):
    (tmp_path / "call.wav").write_bytes(encode(speak("The number is 415 555 0123, thank you.")))
    (tmp_path / "call.txt").write_text("415")
    command = "transcribe", "call.wav", "--output-dir", ".", "--url", fleet.url, "--redact"
    assert "did you mean 'phone'" in voxfleet(*command, "phones").stderr.lower()
    assert "may hold unmasked text" in voxfleet(*command, "card,phone").stderr
    assert voxfleet(*command, "card,phone", "--force").returncode == 0
    assert words((tmp_path / "call.txt").read_text()) == words("The number is phone, thank you.")
