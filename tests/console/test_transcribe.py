import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.pages import (
    MARKUP,
    REQUEST,
    Dialogs,
    button,
    choose_file,
    download,
    open_tab,
    record,
    resembles,
    would_ask_before_leaving,
)
from tests.support.audio import SENTENCE, decode, silence, speak, upload, words

pytestmark = pytest.mark.console

ROUTE = "**/v1/audio/transcriptions"
WORD = {"text": " Hello", "start": 0, "end": 1}


def answer_with(page, *events):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route(ROUTE, lambda route: route.fulfill(body=body, content_type="text/event-stream"))


def drop(target, name, content):
    carrying = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(bytes)], name));
        return transfer;
    }"""
    transfer = target.page.evaluate_handle(carrying, [name, list(content)])
    target.dispatch_event("drop", {"dataTransfer": transfer})


def test_a_transcript_follows_playback_and_downloads_as_the_api_writes_it(page, visit, fleet):
    file = upload(speak(), silence(1.5), speak(REQUEST))
    panel, sent = visit("transcribe"), []
    page.on("request", lambda request: sent.append(request.url))
    expect(panel.get_by_label("Model").locator("option")).to_have_text(["whisper-base"])
    choose_file(panel, *file)
    expect(lines := panel.locator(".line")).to_have_count(2)
    assert words(lines.locator("p").first.inner_text()) == words(SENTENCE)

    timed = json.loads(download(panel, "JSON")[1])["words"]
    expect(panel.locator(".word")).to_have_text([each["word"] for each in timed])
    start = next(each["start"] for each in timed if each["word"] == "children")
    expect(button(panel, "Play")).to_be_enabled()
    # Clicked and paused in one step, so that playback cannot move on between them.
    panel.get_by_text("children").evaluate(
        "word => { word.click(); document.querySelector('.player button').click(); }"
    )
    expect(panel.locator(".word[aria-current]")).to_have_text("children")
    assert float(panel.get_by_label("Position").input_value()) == pytest.approx(start, abs=0.05)
    button(panel, "Play").click()
    expect(lines.last).to_have_attribute("aria-current", "true")

    heights = re.findall(r"v([\d.]+)", panel.locator(".waveform path").first.get_attribute("d"))
    assert min(map(float, heights)) < 1 < 30 < max(map(float, heights))
    for format in ("srt", "vtt"):
        name, content = download(panel, format.upper())
        assert name == f"speech.{format}"
        assert content.decode() == fleet.transcribe(file, response_format=format)
    assert sent.count(fleet.url + ROUTE[2:]) == 1


@pytest.mark.parametrize(
    ("changed", "param"),
    [
        ({"response_format": "json"}, "response_format"),
        ({"lines": [{"words": []}]}, "words"),
        ({"lines": [{"words": [WORD] * 501}]}, "words"),
        ({"lines": [{"words": [WORD | {"end": -1}]}]}, "end"),
        ({"lines": [{"words": [WORD], "speaker": "two\nlines"}]}, "speaker"),
    ],
)
def test_words_that_cannot_be_subtitles_are_refused(fleet, changed, param):
    good = {"response_format": "srt", "duration": 1, "lines": [{"words": [WORD]}]}
    assert fleet.http.post("/console/subtitles", json=good).text.endswith("01,000\nHello\n\n")
    refusal = fleet.http.post("/console/subtitles", json=good | changed)
    assert refusal.status_code == 400
    assert refusal.json()["error"]["param"].endswith(param)


def test_a_recording_is_transcribed_and_never_lost_unasked(page, visit):
    panel, questions = visit("transcribe"), Dialogs(page)
    assert not would_ask_before_leaving(page)
    record(panel, seconds=4)
    expect(panel.locator(".line").first).to_be_visible()
    assert resembles(" ".join(panel.locator(".line p").all_inner_texts()), REQUEST)

    page.evaluate("setTimeout(() => location.reload())")
    assert questions.next() == "beforeunload"
    for leave in (
        button(panel, "Record").click,
        lambda: choose_file(panel, *upload(silence(1))),
        lambda: page.evaluate("location.hash = 'transcribe/job_1'"),
    ):
        leave()
        assert "the unsaved recording and the unsaved transcript" in questions.next()
    expect(page).to_have_url(re.compile("#transcribe$"))
    expect(panel.locator(".line").first).to_be_visible()

    with page.expect_download() as saved:
        button(panel, "Save recording").click()
    assert len(decode(saved.value.path().read_bytes())) >= 4 * 16_000
    button(panel, "Transcribe again").click()
    assert questions.next() == "This discards the unsaved transcript. Go on?"
    download(panel, "Text")
    assert not would_ask_before_leaving(page)

    button(panel, "Record").click()
    expect(button(panel, "Stop")).to_be_visible()
    assert would_ask_before_leaving(page)
    choose_file(panel, *upload(silence(1)))
    expect(panel.get_by_role("alert").first).to_have_text("Stop the recording first.")


@pytest.mark.usefixtures("no_jobs_remain")
def test_redaction_masks_the_page_and_its_downloads_and_keeps_no_audio(page, visit, fleet):
    panel = visit("transcribe")
    (keep := panel.get_by_label("Keep the audio")).check()
    panel.get_by_label("Phone numbers").check()
    expect(keep).to_be_disabled()
    expect(keep).not_to_be_checked()
    choose_file(panel, *upload(speak("Please call me on 415 555 0132, after 9 days.")))
    expect(panel.locator(".word").filter(has_text="[PHONE]")).to_have_count(1)
    for format in ("SRT", "Markdown", "JSON"):
        assert b"PHONE" in download(panel, format)[1]
    assert not fleet.http.get("/v1/jobs").json()["data"]

    panel.get_by_label("All numbers").check()
    panel.get_by_label("Run").select_option("As a job")
    button(panel, "Transcribe again").click()
    expect(button(panel, "Find and replace")).to_be_visible()
    assert not re.search(r"\d", panel.locator(".line p").first.inner_text())
    [job] = fleet.http.get("/v1/jobs").json()["data"]
    assert (set(job["redact"]), job["keep_audio"]) == ({"phone", "number"}, False)
    expect(open_tab(page, "Jobs").locator(".job")).to_contain_text("redacted")


def test_a_dropped_file_that_is_not_audio_gets_the_servers_message(visit, fleet):
    refusal = fleet.http.post(
        ROUTE[2:], data={"model": "whisper-base"}, files={"file": b"no audio"}
    )
    panel = visit("transcribe")
    drop(panel.get_by_text("Drop a recording here"), MARKUP, b"no audio")
    expect(panel.get_by_role("alert").first).to_have_text(refusal.json()["error"]["message"])
    expect(panel.get_by_role("heading", name=MARKUP)).to_be_visible()
    expect(panel.get_by_text("This browser cannot play the file.")).to_be_visible()


def test_words_speakers_and_warnings_stay_text(page, visit):
    pieces = [*MARKUP.split(), "你", "好"]
    result = {
        "duration": 1,
        "languages": [{"code": MARKUP}],
        "segments": [{"start": 0, "end": 1, "text": f" {MARKUP}你好", "speaker": MARKUP}],
        "words": [{"word": word, "start": 0, "end": 1} for word in pieces],
        "warnings": [{"code": "cut_off", "message": MARKUP}],
    }
    answer_with(page, {"type": "transcript.text.done", "result": result})
    choose_file(panel := visit("transcribe"), *upload(silence(1)))
    expect(panel.locator(".word")).to_have_text(pieces)
    expect(panel.locator(".line p")).to_have_text(f"{MARKUP}你好")
    expect(panel.locator(".speaker, .who b")).to_have_text([MARKUP, MARKUP])
    expect(panel.get_by_role("alert").first).to_contain_text(MARKUP)
    expect(panel.locator("img")).to_have_count(0)


@pytest.mark.parametrize(
    ("ending", "shown"),
    [([{"error": {"message": "The decoder failed."}}], "The decoder failed."), ([], "broke")],
)
def test_a_stream_that_fails_keeps_its_text_and_says_so(page, visit, ending, shown):
    answer_with(page, {"type": "transcript.text.delta", "delta": MARKUP, "progress": 0.5}, *ending)
    choose_file(panel := visit("transcribe"), *upload(silence(1)))
    expect(panel.get_by_role("alert").first).to_contain_text(shown)
    expect(panel.get_by_role("region", name="Transcript")).to_have_text(MARKUP)


def test_cancel_closes_the_request(page, visit):
    page.route(ROUTE, lambda route: None)
    panel = visit("transcribe")
    with page.expect_request(ROUTE):
        choose_file(panel, *upload(silence(1)))
    expect(panel.get_by_role("progressbar")).to_be_visible()
    with page.expect_event("requestfailed"):
        button(panel, "Cancel").click()
    expect(panel.get_by_role("progressbar")).to_be_hidden()
    expect(panel.get_by_role("alert").first).to_be_empty()
