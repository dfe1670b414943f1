"""The Jobs tab, and jobs in the Transcribe tab."""

import json
import re
import wave

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.pages import (
    MARKUP,
    button,
    choose_file,
    download,
    drop_paths,
    frozen,
    rename,
    wait_for,
)
from tests.support.audio import RATE, SENTENCE, silence, speak, upload, words
from tests.support.speakers import conversation

pytestmark = [pytest.mark.console, pytest.mark.usefixtures("no_jobs_remain")]

LIST = re.compile(r"/v1/jobs\?")
CANCEL = "**/v1/jobs/*/cancel"
LONG_NAME = "Dr. Wilhelmina Okonkwo"
TIME_LEFT = re.compile(r"\d+%, about \d+ (s|min|h \d+ min) left")


@pytest.fixture(scope="module")
def long_recording(tmp_path_factory):
    """So long that its job is still running when a test has finished with it."""
    path = tmp_path_factory.mktemp("long") / "lecture.wav"
    sentence = (np.concatenate([speak(), silence(0.5)]) * 2**15).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.resize(sentence, 31 * 60 * RATE))
    return path


def listed(fleet):
    return fleet.http.get("/v1/jobs").json()["data"]


def submit(fleet, name, content, route="transcriptions"):
    fields = {"model": "whisper-base", "background": "true"}
    return fleet.http.post(
        f"/v1/audio/{route}", data=fields, files={"file": (name, content)}
    ).json()


def result(fleet, job, **query):
    return fleet.http.get(f"/v1/jobs/{job['id']}/result", params=query).content


def rows(panel):
    return panel.get_by_role("listitem")


def test_speakers_are_drawn_where_they_speak_and_named_in_every_export(page, visit, fleet):
    samples, turns = conversation("woman", "man", "woman", "man")
    panel = visit("transcribe")
    panel.get_by_label("Speakers").select_option("2 people")
    choose_file(panel, *upload(samples))
    expect(lanes := panel.locator(".lane")).to_have_count(2)
    for lane, own in ((lanes.first, turns[::2]), (lanes.last, turns[1::2])):
        expect(bars := lane.locator("rect")).to_have_count(2)
        track = lane.locator(".track").bounding_box()
        scale = len(samples) / RATE / track["width"]
        for bar, turn in zip(bars.all(), own, strict=True):
            box = bar.bounding_box()
            drawn = [(box["x"] + part - track["x"]) * scale for part in (0, box["width"])]
            assert drawn == pytest.approx([turn["start"], turn["end"]], abs=0.6)

    rename(panel, "A", LONG_NAME)
    expect(tag := panel.locator(".speaker").first).to_have_text(LONG_NAME)
    for shown in (tag, panel.get_by_label("Name of speaker A")):
        assert shown.evaluate("it => it.scrollWidth <= it.clientWidth")
    rename(panel, "A", MARKUP)
    rename(panel, "B", "Guest")
    expect(names := panel.locator(".speaker:not(:empty)")).to_have_text([MARKUP, "Guest"] * 2)
    [job] = listed(fleet)
    assert job["speakers"] == {"A": MARKUP, "B": "Guest"}
    for label in ("SRT", "VTT", "Text", "JSON"):
        assert b"Guest" in download(panel, label)[1]
    assert download(panel, "SRT") == ("speech.srt", result(fleet, job, response_format="srt"))

    page.reload()
    expect(names).to_have_text([MARKUP, "Guest"] * 2)
    expect(panel.locator("img")).to_have_count(0)
    lanes.last.locator("rect").last.click()
    expect(panel.locator(".line").last).to_have_attribute("aria-current", "true")
    rename(panel, "A", " ")
    expect(names).to_have_text(["Speaker A", "Guest"] * 2)
    assert listed(fleet)[0]["speakers"] == {"A": None, "B": "Guest"}

    choose_file(panel, *upload(silence(1)), label="Choose it to listen")
    expect(panel.get_by_role("alert").first).to_contain_text("not as long as the job's recording")
    choose_file(panel, *upload(samples), label="Choose it to listen")
    expect(button(panel, "Play")).to_be_enabled()
    expect(panel.get_by_role("alert").first).to_be_empty()

    fleet.http.delete(f"/v1/jobs/{job['id']}")
    rename(panel, "B", "Too late")
    expect(panel.get_by_role("alert").first).to_have_text("This job has expired or was deleted.")
    expect(panel.get_by_label("Name of speaker B")).to_have_value("Guest")


def test_a_long_file_becomes_a_job_that_outlasts_the_page(page, visit, fleet, long_recording):
    panel = visit("transcribe")
    panel.locator(".toolbar input[type=file]").set_input_files(long_recording)
    expect(panel.get_by_text(TIME_LEFT)).to_be_visible()

    page.route("**/v1/jobs/*", lambda route: route.abort())
    expect(panel.get_by_text("Waiting for the server")).to_be_visible()
    page.unroute_all()
    expect(panel.get_by_text(TIME_LEFT)).to_be_visible()
    page.reload()
    expect(panel.get_by_role("heading", name="lecture.wav")).to_be_visible()

    page.get_by_role("tab", name="Jobs").click()
    expect(row := rows(page.locator("#jobs-panel"))).to_contain_text(TIME_LEFT)
    assert 0 < float(row.get_by_role("progressbar").get_attribute("value")) < 1
    page.route(CANCEL, lambda route: route.abort(), times=1)
    button(row, "Cancel lecture.wav").click()
    expect(row.get_by_role("alert")).to_contain_text("cannot be reached")
    button(row, "Cancel lecture.wav").click()
    expect(row).to_contain_text("cancelled")
    expect(row.locator(".notice")).to_have_count(0)
    # The second half of a double click, which lands on the button that took Cancel's place.
    button(row, "Delete lecture.wav").evaluate(
        "it => it.dispatchEvent(new MouseEvent('click', {detail: 2}))"
    )
    assert button(row, "Delete lecture.wav").is_enabled()
    expect(panel.locator("[role=alert]").first).to_have_text("The job was cancelled.")
    button(row, "Delete lecture.wav").click()
    expect(page.get_by_text("No jobs here")).to_be_visible()
    assert not listed(fleet)


def test_cancel_in_the_transcribe_tab_cancels_the_job(page, visit, fleet, long_recording):
    job = submit(fleet, MARKUP, long_recording.read_bytes())
    visit("jobs").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    panel = page.locator("#transcribe-panel")
    page.route(CANCEL, lambda route: route.abort(), times=1)
    button(panel, "Cancel").click()
    expect(panel.get_by_role("alert").first).to_contain_text("cannot be reached")
    assert panel.get_by_role("progressbar").is_visible()
    assert page.url.endswith(job["id"])

    button(panel, "Cancel").dblclick()
    expect(panel.get_by_role("alert").first).to_have_text("The job was cancelled.")
    assert [each["status"] for each in listed(fleet)] == ["cancelled"]


def test_a_late_cancel_shows_the_result_and_a_double_click_makes_one_job(page, visit, fleet):
    panel, following = visit("transcribe"), re.compile(r"/v1/jobs/[^/]+$")
    page.route(following, lambda route: route.abort())
    panel.get_by_label("Run").select_option("As a job")
    choose_file(panel, *upload(speak()))
    expect(panel.get_by_text("Waiting for the server")).to_be_visible()
    wait_for(page, lambda: listed(fleet)[0]["status"] == "completed")
    button(panel, "Cancel").click()
    expect(panel.get_by_role("alert").first).to_contain_text("had already ended")
    page.unroute(following)
    expect(panel.locator(".line").first).to_contain_text("weather")

    button(panel, "Transcribe again").dblclick(delay=100)
    expect(panel.locator(".line").first).to_contain_text("weather")
    assert len(listed(fleet)) == 2


def test_cancelling_an_upload_that_has_all_been_sent_cancels_its_job(page, visit, fleet):
    panel = visit("jobs")
    # Without them the job cannot end before it is cancelled.
    with frozen(fleet.processes["encoder-0"]):
        with frozen(fleet.processes["gateway"]):
            choose_file(panel, *upload(speak("Nobody has said this.")), label="Choose files")
            expect(panel.get_by_role("progressbar")).to_have_attribute("value", "1")
            button(panel, "Cancel").click()
        expect(rows(panel)).to_contain_text(["cancelled"])
    expect(page.locator("#health")).to_contain_text("workers ready")


def test_a_dropped_folder_gives_its_files_and_a_refused_one_a_row(page, visit, fleet, tmp_path):
    (inner := tmp_path / "calls" / "march").mkdir(parents=True)
    (tmp_path / "empty").mkdir()
    for path in (inner / "2.wav", inner / "10.wav", inner.parent / ".DS_Store"):
        path.write_bytes(upload(silence(0.1))[1])
    (cover := inner.parent / "cover.txt").write_text("no audio")
    panel = visit("jobs")
    drop_paths(panel.locator(".stage"), tmp_path / "empty")
    expect(complaint := panel.get_by_text("That folder has no files.")).to_be_visible()
    drop_paths(panel.locator(".stage"), inner.parent)
    expect(rows(panel).locator(".title")).to_have_text(["cover.txt", "10.wav", "2.wav"])
    expect(refused := rows(panel).first).to_contain_text("could not be decoded")
    expect(complaint).to_be_hidden()

    cover.unlink()
    button(refused, "Retry cover.txt").click()
    expect(refused).to_contain_text("“cover.txt” cannot be read")
    button(refused, "Dismiss cover.txt").click()
    expect(rows(panel)).to_have_count(2)

    cover.write_text("no audio")
    drop_paths((panel := visit("transcribe")).locator(".stage"), inner.parent)
    expect(panel.get_by_role("alert").first).to_contain_text("Only “2.wav” was taken")
    expect(panel.get_by_text("No speech was heard.")).to_be_visible()


def test_files_become_jobs_despite_a_bad_one_and_open_and_download(page, visit, fleet):
    panel = visit("jobs")
    files = {"notes.txt": b"no audio", "call.wav": upload(speak())[1]}
    panel.locator("input[type=file]").set_input_files(
        [{"name": name, "mimeType": "audio/wav", "buffer": data} for name, data in files.items()]
    )
    button(panel, "Dismiss notes.txt").click()
    expect(row := rows(panel)).to_contain_text("completed")
    [job] = listed(fleet)
    page.route("**/result?*", lambda route: route.abort(), times=1)
    button(row, "Download VTT").click()
    expect(row.locator(".notice")).to_contain_text("cannot be reached")
    assert download(row, "VTT") == ("call.vtt", result(fleet, job, response_format="vtt"))
    assert words(download(row, "Text")[1].decode()) == words(SENTENCE)
    expect(row.locator(".notice")).to_have_count(0)
    timed = json.loads(download(row, "JSON")[1])["words"]
    expect(row).to_contain_text("Kept until")

    row.get_by_role("link").click()
    expect(page.locator(".word")).to_have_text([each["word"] for each in timed])
    page.go_back()
    page.once("dialog", lambda question: question.dismiss())
    button(row, "Delete call.wav").click()
    assert listed(fleet)
    page.once("dialog", lambda question: question.accept())
    button(row, "Delete call.wav").click()
    expect(row).to_have_count(0)


def test_speech_and_a_translation_have_their_own_results(page, visit, fleet):
    speech = fleet.http.post(
        "/v1/audio/speech",
        json={"model": "piper", "voice": "alloy", "input": "Hello.", "background": True},
    ).json()
    submit(fleet, *upload(speak()), route="translations")
    row = rows(visit("jobs"))
    assert download(row.last, "MP3") == (f"{speech['id']}.mp3", result(fleet, speech))
    assert download(row.last, "SRT")[1].endswith(b"\nHello.\n\n")
    assert download(row.last, "VTT")[1].startswith(b"WEBVTT")
    name, content = download(row.last, "JSON")
    assert (name, json.loads(content)["words"][0]["word"]) == (f"{speech['id']}.json", "Hello.")
    row.first.get_by_role("link").click()
    expect(page.locator(".line").first).to_contain_text("weather")


def test_the_list_is_paged_and_filtered(visit, fleet):
    names = [f"{number:02}.wav" for number in range(11)]
    oldest, *_ = [submit(fleet, name, upload(silence(0.1))[1]) for name in names]
    titles = rows(panel := visit("jobs")).locator(".title")
    expect(titles).to_have_text(names[:0:-1])
    button(panel, "Older").click()
    expect(titles).to_have_text(names[:1])
    expect(button(panel, "Older")).to_be_disabled()
    button(panel, "Newer").click()
    expect(titles).to_have_text(names[:0:-1])

    button(panel, "Older").click()
    expect(rows(panel)).to_contain_text([re.compile("00.wav.*completed")])
    fleet.http.delete(f"/v1/jobs/{oldest['id']}")
    expect(titles).to_have_text(names[:0:-1])
    panel.get_by_label("Show").select_option("Failed")
    expect(panel.get_by_text("No jobs here")).to_be_visible()


def test_a_late_cancel_spares_the_result_and_damage_and_an_outage_are_shown(page, visit, fleet):
    job = submit(fleet, *upload(silence(0.1)))
    wait_for(page, lambda: listed(fleet)[0]["status"] == "completed")
    page.route(LIST, lambda route: route.fulfill(json={"data": [job]}))
    row = rows(panel := visit("jobs"))
    expect(cancel := button(row, "Cancel speech.wav")).to_be_visible()
    page.route(LIST, lambda route: route.abort())
    expect(outage := panel.get_by_text("cannot be reached")).to_be_visible()
    cancel.click()
    expect(row).to_contain_text("had already ended")
    expect(button(row, "Download SRT")).to_be_visible()
    assert listed(fleet)[0]["status"] == "completed"

    next(fleet.folder.rglob(f"{job['id']}/job.json")).write_text("{")
    page.unroute_all()
    expect(row).to_contain_text("files on the server are damaged")
    expect(outage).to_be_hidden()
    button(row, f"Delete {job['id']}").click()
    expect(row).to_have_count(0)
