"""Correcting a job's transcript, remembered people and kept audio."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.pages import (
    MARKUP,
    button,
    choose_file,
    download,
    open_tab,
    rename,
    would_ask_before_leaving,
)
from tests.jobs.format_1 import RELEASED
from tests.support import jobs
from tests.support.audio import speak, upload
from tests.support.speakers import conversation
from voxfleet_gateway.jobs.store import make_job_id

pytestmark = [pytest.mark.console, pytest.mark.usefixtures("no_jobs_remain")]

TIMED = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}


@pytest.fixture(scope="module")
def dialogue():
    return upload(conversation("woman", "man", "woman", "man")[0])


@pytest.fixture
def job(fleet, dialogue):
    job = jobs.accepted(jobs.submit(fleet, dialogue, num_speakers="2"))
    jobs.ended(fleet, job)
    return job


@pytest.fixture
def panel(page, visit, job):
    """Every change that the page sends must be conditional."""
    sent = []
    page.on("request", lambda request: request.method == "PATCH" and sent.append(request))
    page.on("dialog", lambda dialog: dialog.accept())
    visit(f"transcribe/{job}")
    expect(page.locator(".line").first).to_be_visible()
    yield page.locator("#transcribe-panel")
    assert all(request.headers["if-match"].startswith('"') for request in sent)


def segments(fleet, job):
    return jobs.result(fleet, job, **TIMED).json()["segments"]


def edit_elsewhere(fleet, job, segment, text):
    edit = {"start": segment["start"], "end": segment["end"], "text": text}
    fleet.http.patch(f"/v1/jobs/{job}", json={"edits": [edit]}).raise_for_status()


def edit_button(panel, index):
    return panel.get_by_role("button", name=re.compile(r"^Edit \d")).nth(index)


def test_a_line_is_corrected_and_restored_with_the_keyboard(page, panel, fleet, job):
    original, lines, keys = segments(fleet, job), panel.locator(".line p"), page.keyboard
    edit_button(panel, 0).focus()
    keys.press("Enter")
    keys.type(" dropped")
    assert would_ask_before_leaving(page)
    keys.press("Escape")
    expect(edit_button(panel, 0)).to_be_focused()
    keys.press("Enter")
    expect(panel.get_by_label("Text of the line")).to_have_value(original[0]["text"].strip())
    keys.press("Control+a")
    keys.type(f"Say {MARKUP} twice.\n")
    expect(lines.first).to_have_text(f"Say {MARKUP} twice.")
    expect(edit_button(panel, 0)).to_be_focused()
    assert not would_ask_before_leaving(page)
    assert not panel.locator("img").count()
    name, content = download(panel, "Markdown")
    assert (name, b"twice" in content) == ("speech.md", True)
    assert content == jobs.result(fleet, job, response_format="markdown").content

    button(panel, "Restore original").press("Enter")
    expect(lines.first).to_have_text(original[0]["text"].strip())
    expect(button(panel, "Restore original")).to_be_hidden()
    assert segments(fleet, job) == original


def test_part_of_a_line_goes_to_another_speaker(panel, fleet, job):
    edit_button(panel, 0).click()
    panel.get_by_label("Spoken by").select_option(label="Someone new")
    panel.get_by_label("From", exact=True).select_option(index=1)
    panel.get_by_label("To", exact=True).select_option(index=2)
    text = panel.get_by_label("Text of the line")
    text.fill(" ".join(["Perhaps", *text.input_value().split()[1:]]))
    button(panel, "Save").click()
    expect(panel.locator(".lane")).to_have_count(3)
    words = jobs.result(fleet, job, **TIMED).json()["words"]
    assert (words[0]["word"], [word["speaker"] for word in words[:4]]) == ("Perhaps", [*"ACCA"])
    rename(panel, "C", "Cy")
    button(panel, "Remember Cy").click()
    expect(panel.get_by_text("no voiceprint of a speaker who was added")).to_be_visible()


def test_a_conflict_loses_neither_editors_typing(page, panel, fleet, job):
    first, *_, last = segments(fleet, job)
    lines, text = panel.locator(".line > p"), panel.get_by_label("Text of the line")
    edit_button(panel, 0).click()
    text.fill("Mine first.")
    edit_elsewhere(fleet, job, last, "Theirs last.")
    text.press("Enter")
    expect(text).to_be_hidden()
    expect(lines.first).to_have_text("Mine first.")
    expect(lines.last).to_have_text("Theirs last.")

    edit_button(panel, 0).click()
    text.fill("Mine again.")
    edit_elsewhere(fleet, job, first, "Theirs first.")
    text.press("Enter")
    expect(panel.locator(".line-editor")).to_contain_text("It now reads “Theirs first.”")
    expect(text).to_have_value("Mine again.")
    expect(text).to_be_focused()
    assert segments(fleet, job)[0]["text"].strip() == "Theirs first."
    page.route("**/v1/jobs/*", lambda route: route.abort(), times=1)
    text.press("Enter")
    expect(panel.locator(".line-editor")).to_contain_text("cannot be reached")
    text.press("Enter")
    expect(lines.first).to_have_text("Mine again.")

    fleet.http.patch(f"/v1/jobs/{job}", json={"speakers": {"A": "Theirs"}})
    rename(panel, "A", "Mine")
    expect(panel.get_by_text("has just named this speaker “Theirs”")).to_be_visible()
    expect(panel.get_by_label("Name of speaker A")).to_have_value("Mine")
    page.keyboard.press("Enter")
    expect(panel.locator(".speaker").first).to_have_text("Mine")

    edit_elsewhere(fleet, job, last, "Theirs at last.")
    button(panel, "Restore original").click()
    expect(panel.get_by_text("your change was not saved")).to_be_visible()
    expect(lines.last).to_have_text("Theirs at last.")


def test_a_conflict_over_split_or_joined_lines_repeats_and_deletes_nothing(page, panel, fleet, job):
    first, *rest = segments(fleet, job)
    lines, text = panel.locator(".line > p"), panel.get_by_label("Text of the line")
    others = [each["text"].strip() for each in rest]
    edit_button(panel, 0).click()
    text.fill("Mine. Also mine.")
    split = {"find": "morning,", "replace": "morning."}
    given = {"start": first["start"], "end": first["start"] + 1, "speaker": "C"}
    fleet.http.patch(f"/v1/jobs/{job}", json={"edits": [split, given]}).raise_for_status()
    text.press("Enter")
    expect(panel.locator(".line-editor")).to_contain_text("It now reads “Good morning. and thank")
    text.press("Enter")
    expect(text).to_be_hidden()
    assert " ".join(lines.all_inner_texts()) == " ".join(["Mine. Also mine.", *others])

    fleet.http.patch(f"/v1/jobs/{job}", json={"restore": True})
    edit_elsewhere(fleet, job, first, "Good morning. And thank you all.")
    page.reload()
    edit_button(panel, 1).click()
    text.fill("and welcome.")
    edit_elsewhere(fleet, job, segments(fleet, job)[0], "Good evening")
    text.press("Enter")
    expect(lines).to_have_text(["Good evening and welcome.", *others])

    edit_button(panel, 0).click()
    text.fill("Saved, and not read back.")
    page.route("**/result?*", lambda route: route.abort(), times=1)
    text.press("Enter")
    expect(panel.get_by_text("was saved, but could not be shown")).to_be_visible()
    expect(text).to_be_hidden()


def test_find_and_replace(page, panel, fleet, job):
    edit_elsewhere(fleet, job, segments(fleet, job)[0], "Zed (x) met zed in Zedland’s café.")
    edit_elsewhere(fleet, job, segments(fleet, job)[-1], "More than fits. " * 20)
    page.reload()
    button(panel, "Find and replace").press("Enter")
    assert panel.locator(".stage").evaluate("it => it.scrollHeight <= it.clientHeight")
    form = panel.get_by_role("form", name="Search the transcript")
    page.keyboard.type("zed (")
    expect(panel.locator(".match")).to_have_text(["Zed", "(x)"])
    form.get_by_label("Find").fill("d's cafe\u0301")
    expect(panel.locator(".match")).to_have_text(["Zedland’s", "café."])
    form.get_by_label("Find").fill("zed")
    page.keyboard.press("Enter")  # Which must not replace them with nothing.
    expect(form).to_contain_text("3 matches")
    form.get_by_label("Whole words").check()
    expect(panel.locator(".match")).to_have_text(["Zed", "zed"])
    form.get_by_label("Replace with").press_sequentially("$& Ada\n")
    expect(form).to_contain_text("Replaced 2 matches")
    expect(panel.locator(".line p").first).to_have_text("$& Ada (x) met $& Ada in Zedland’s café.")
    page.keyboard.press("Escape")
    expect(button(panel, "Find and replace")).to_be_focused()


def test_a_job_of_the_first_release_is_corrected_on_a_phone(page, visit, fleet):
    folder = fleet.folder / "data" / "jobs" / (job := make_job_id(None))
    for name, content in RELEASED.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    page.set_viewport_size({"width": 320, "height": 640})
    visit(f"transcribe/{job}")
    page.get_by_text("window", exact=True).dblclick()
    page.keyboard.type("door")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    button(page, "Save").click()
    expect(button(page, "Restore original")).to_be_visible()
    expect(button(page, "Next doubtful word")).to_be_hidden()
    assert download(page.locator("#transcribe-panel"), "Text")[1].split()[4] == b"door"
    expect(button(open_tab(page, "Jobs"), "Download SRT")).to_be_in_viewport(ratio=1)


def test_doubtful_words_are_marked_and_can_be_visited(page, visit, fleet):
    job = jobs.accepted(jobs.submit(fleet, upload(speak("We met Xylqor Vantrebbi at Quoothmere."))))
    words = jobs.result(fleet, job, **TIMED).json()["words"]
    doubtful = [word["word"] for word in words if word["probability"] < 0.5]
    assert doubtful
    visit(f"transcribe/{job}")
    expect(page.locator(".doubtful")).to_have_text(doubtful)
    button(page, "Next doubtful word").click()
    selected = "it => it.value.slice(it.selectionStart, it.selectionEnd)"
    assert page.get_by_label("Text of the line").evaluate(selected) == doubtful[0]
    page.keyboard.type("Ada\n")
    expect(page.locator(".line p").first).to_contain_text("Ada")
    expect(page.locator(".doubtful")).to_have_text(doubtful[1:])


def test_a_named_speaker_is_remembered_only_if_asked(page, panel, fleet, dialogue):
    people = panel.get_by_role("region", name="Remembered people")
    rename(panel, "A", MARKUP)
    rename(panel, "B", "Guest")
    button(panel, "Do not remember Guest").click()
    assert not fleet.http.get("/v1/speakers").json()["data"]
    button(panel, f"Remember {MARKUP}").press("Enter")
    expect(people.get_by_role("listitem")).to_have_text([f"{MARKUP}Delete"])

    panel.get_by_label("Identify remembered people").check()
    panel.get_by_label("Keep the audio").check()
    with page.expect_response("**/v1/audio/transcriptions"):
        choose_file(panel, *dialogue)
    expect(panel.get_by_label(f"Name of speaker {MARKUP}")).to_be_visible()
    expect(panel.locator(".speaker").first).to_have_text(MARKUP)
    button(people, f"Delete {MARKUP}").click()
    expect(people).to_contain_text("Nobody yet")
    assert not fleet.http.get("/v1/speakers").json()["data"]

    page.reload()  # The recording now comes from the server.
    expect(button(panel, "Play")).to_be_enabled()
    expect(button(panel, "Choose it to listen")).to_be_hidden()
    panel.locator(".word").last.click()
    expect(panel.locator(".line").last).to_have_attribute("aria-current", "true")
    assert float(panel.get_by_label("Position").input_value()) > 5
