import json
import math
import re
import shutil
import socket
import wave

import pytest
from safetensors.torch import load_file, save_file

from tests.support.audio import SENTENCE, words
from tests.support.commands import one_line
from tests.support.needs import recordings, references
from tests.support.speech import holds
from voxfleet.fleets import advertising
from voxfleet_shared.config import Settings

pytestmark = pytest.mark.commands


def test_transcribe_finds_the_running_fleet(voxfleet, fleet):
    one_line(voxfleet("serve", "--model", "./typo", "--data-dir", fleet.folder / "data"))
    result = voxfleet("transcribe", "speech.wav", "--data-dir", fleet.folder / "data")
    assert words(result.stdout) == words(SENTENCE)
    assert result.stderr == "speech.wav: 100%\n"


def test_transcribe_starts_its_own_fleet_with_the_fallback(voxfleet, tmp_path):
    chinese = next(row for row in recordings("multilingual") if row["language"] == "zh")["audio"]
    options = "-f", "json,vtt", "--output-dir", "out"
    result = voxfleet("transcribe", "speech.wav", chinese, *options)
    assert (result.returncode, result.stdout) == (0, "")
    assert "starting one" in result.stderr
    assert (tmp_path / "out" / "speech.vtt").read_text().startswith("WEBVTT\n\n00:00:00.")
    written = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("out/*.json")}
    models = {name: reply["model"] for name, reply in written.items()}
    assert models == {"speech": "parakeet", chinese.stem: "whisper-base"}


def test_a_bad_file_does_not_stop_the_others(voxfleet, fleet, tmp_path):
    (tmp_path / "notes.mp3").write_text("not audio")
    shutil.copy(tmp_path / "speech.wav", tmp_path / "speech.mp3")
    shutil.copy(tmp_path / "speech.wav", tmp_path / "[red] 会议.wav")
    files = "notes.mp3", "speech.wav", "speech.mp3", "[red] 会议.wav"
    options = "-f", "verbose_json", "--output-dir", "out", "--url", f"{fleet.url}/v1"
    result = voxfleet("transcribe", *files, *options)
    assert result.returncode == 1
    assert "error: notes.mp3: The file could not be decoded" in result.stderr
    written = {path.name: json.loads(path.read_text()) for path in (tmp_path / "out").iterdir()}
    assert written.keys() == {"speech.wav.json", "speech.mp3.json", "[red] 会议.json"}
    assert all(len(body["words"]) == len(SENTENCE.split()) for body in written.values())


def test_translate(voxfleet, fleet):
    result = voxfleet("transcribe", "speech.wav", "--translate", "-f", "json", "--url", fleet.url)
    assert words(json.loads(result.stdout)["text"]) == words(SENTENCE)


def test_align(voxfleet, fleet, tmp_path):
    (tmp_path / "script.txt").write_text(f"{SENTENCE.upper()}\r\n\r\nNever read aloud.", "utf-16")
    result = voxfleet("align", "speech.wav", "script.txt", "-o", "a.vtt", "--url", fleet.url)
    assert "not spoken: 'Never read aloud.'" in result.stderr
    cues = (tmp_path / "a.vtt").read_text().split("\n\n")[1:]
    assert " ".join(cue.partition("\n")[2] for cue in cues).split() == SENTENCE.upper().split()
    (tmp_path / "script.txt").write_text("A recipe for plum dumplings.")
    result = voxfleet("align", "speech.wav", "script.txt", "--url", fleet.url)
    assert (result.returncode, result.stdout) == (1, "")
    assert "none of the text is in the recording" in result.stderr


def test_status(voxfleet, fleet):
    result = voxfleet("status", VOXFLEET_URL=fleet.url)
    assert result.returncode == 0
    assert f"{fleet.url} is ready" in result.stdout
    assert str(fleet.workers("decoder")[0]["pid"]) in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("status", "no fleet is running"),
        ("transcribe absent.wav", "absent.wav does not exist"),
        ("align speech.wav speech.wav", "speech.wav is not UTF-8 or UTF-16"),
        ("align speech.wav a.txt -o a.txt", "would overwrite a.txt"),
        ("transcribe speech.wav -o speech.wav", "would overwrite the recording"),
        ("transcribe speech.wav --translate --diarize", "a translation has no speakers"),
        ("transcribe speech.wav --by-channel --speakers 2", "--speakers does not apply"),
        ("transcribe speech.wav --by-channel --known-speaker A=a.wav", "only a name"),
        ("speak Hi --subtitles srt", "--subtitles needs --output"),
        ("speak Hi -o a.wav --subtitles ass", "unknown subtitle format 'ass'"),
        ("speak -i a.srt -o a.wav --subtitles srt", "would overwrite the text"),
        ("serve --model ./absent", "the model folder ./absent does not exist"),
        ("serve --model a/b/c", "neither a folder nor a name"),
        ("serve --profile laptop", "valid profiles: cpu, gpu, gpu-large"),
        ("serve --replicas decoders=2", "'speech-tokens' or 'vocoder', not 'decoders'"),
        ("serve --redis-url unix:///absent.sock", "cannot use the Redis"),
        ("serve --redis-url localhost", "redis_url: it must begin with redis:"),
        ("worker decoder --model absent", "valid models: parakeet, whisper-base"),
        ("gateway", "needs a Redis"),
    ],
)
def test_a_mistake_is_one_line(voxfleet, arguments, cause):
    assert cause in one_line(voxfleet(*arguments.split()))


def test_a_fleet_that_is_starting_is_not_taken_for_absent(voxfleet, tmp_path):
    with advertising(Settings(data_dir=tmp_path / "data")):
        assert "still starting" in one_line(voxfleet("status"))


@pytest.mark.parametrize(
    "command", ["serve", "worker encoder", "pull", "doctor", "speak Hi -o a.wav"]
)
def test_a_missing_extra_is_named(voxfleet, tmp_path, command):
    (tmp_path / "huggingface_hub.py").write_text("import absent_library")
    result = voxfleet(*command.split())
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: running models needs absent_library")


@pytest.mark.parametrize("command", ["gateway", "worker encoder"])
def test_a_wrong_redis_password_is_one_line(voxfleet, redis_server, command):
    redis_server.client.config_set("requirepass", "secret")
    result = voxfleet(*command.split(), "--redis-url", f"{redis_server.url}?password=wrong")
    assert "cannot use the Redis at redis_url: invalid username-password" in one_line(result)


def test_a_busy_port_is_one_line(voxfleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} on 127.0.0.1 is in use" in one_line(voxfleet("serve", "--port", port))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"sorce": "x"}, "models.asr: unknown key 'sorce' (did you mean 'source'?)"),
        ({"source": "x/y", "family": "wisper"}, "valid family names: parakeet, whisper"),
        ({"source": "x/y", "device": "cuda:99"}, "is not available"),
        ({"source": "openai/whisper-tiny", "dtype": "float16"}, "cannot use float16 on cpu"),
    ],
)
def test_a_bad_config_is_one_line(voxfleet, tmp_path, model, cause):
    config = {"models": {"asr": model}, "log_level": "warning"}
    (tmp_path / "fleet.yaml").write_text(json.dumps(config))
    assert cause in one_line(voxfleet("serve", "--config", "fleet.yaml"))


def test_check_runs_every_stage(voxfleet):
    model = {"source": str(references("funaudiochat") / "checkpoint"), "threads": 1}
    result = voxfleet("check", "chat", VOXFLEET_MODELS=json.dumps({"chat": model}))
    assert result.returncode == 0
    for finding in (
        "funaudiochat family",
        "transformers",
        "rows of 64",
        "transcription '",
        "tokens (",
    ):
        assert finding in result.stdout


def test_check_fails_on_weights_that_give_nothing(voxfleet, tmp_path):
    folder = shutil.copytree(references("dots") / "checkpoint", tmp_path / "model")
    file = folder / "model-audio.safetensors"
    save_file({name: tensor * math.nan for name, tensor in load_file(file).items()}, file)
    result = voxfleet("check", "model", "--audio", "speech.wav")
    assert result.returncode == 1
    assert "embedding     FAILED" in result.stdout


def test_speak_starts_its_own_fleet_and_reads_any_text_file(
    voxfleet, fleet, steady_voices, tmp_path
):
    (tmp_path / "text.txt").write_text(SENTENCE, encoding="utf-16")
    options = "--file", "text.txt", "-o", "out/said.mp3", "--seed", "1", "--model", "tts-1"
    one_thread = json.dumps({"piper": {"threads": 1}})
    result = voxfleet("speak", *options, VOXFLEET_MODELS=one_thread, **steady_voices)
    assert "warning: the model cannot honour --seed" in result.stderr
    said = tmp_path / "out" / "said.mp3"
    assert holds(said.read_bytes(), "mp3", fleet.speak(SENTENCE, stream=False).content)
    assert words(fleet.transcribe(said).text) == words(SENTENCE)


def test_speak_reads_a_saved_page_and_writes_subtitles_and_warnings(voxfleet, fleet, tmp_path):
    head = f'<meta charset="iso-8859-1"><script>{"var a = 1 < 2;" * 9000}</script>'
    body = "<h1>Café</h1><p>It’s <b>open</b>. Come in, Αθήνα.</p>"
    page = f"<!DOCTYPE html><html><head>{head}</head><body>{body}</body></html>"
    (tmp_path / "page.html").write_text(page, encoding="cp1252", errors="xmlcharrefreplace")
    options = "-i", "page.html", "-o", "page.wav", "--subtitles", "srt", "--subtitles", "vtt"
    result = voxfleet("speak", *options, "--max-line-width", 10, "--url", fleet.url)
    assert re.search(r"warning: .*Greek", result.stderr), result.stderr
    cues = [cue.split("\n") for cue in (tmp_path / "page.srt").read_text().strip().split("\n\n")]
    assert [cue[2] for cue in cues[:2]] == ["Café", "It’s open."]
    assert max(len(line) for cue in cues for line in cue[2:]) == 10
    assert cues[2][2] == "Come in,"
    assert "\nIt’s open.\n" in (tmp_path / "page.vtt").read_text()
    with wave.open(str(tmp_path / "page.wav")) as file:
        assert 44 + 2 * file.getnframes() == (tmp_path / "page.wav").stat().st_size


def test_a_failure_to_speak_leaves_the_older_file(voxfleet, fleet, tmp_path):
    before = (tmp_path / "speech.wav").read_bytes()
    result = voxfleet("speak", "Hello.", "-v", "nobody", "-o", "speech.wav", "--url", fleet.url)
    assert (result.returncode, "unknown voice 'nobody'" in result.stderr) == (1, True)
    assert [path.read_bytes() for path in tmp_path.glob("*speech*")] == [before]
