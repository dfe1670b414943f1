import re

import pytest
from playwright.sync_api import expect

from harness import reference
from tests.console.pages import MARKUP, button, choose_file, download, record
from tests.support.audio import SENTENCE, decode, silence, upload
from tests.support.needs import references
from tests.support.speech import says

pytestmark = pytest.mark.console

MOVED = re.compile(r"[1-9]")
# Lets the reply's first part through, and then nothing, like a worker that is slow.
STALL_SPEECH = """
const original = fetch;
window.fetch = async (path, options) => {
  const response = await original(path, options);
  if (path !== "v1/audio/speech") return response;
  let text = "";
  const transform = (part, out) => {
    if (!text.includes("\\n")) out.enqueue(part);
    text += new TextDecoder().decode(part);
  };
  const flush = () => new Promise((_, reject) => (options.signal.onabort = reject));
  return new Response(response.body.pipeThrough(new TransformStream({ transform, flush })));
};"""


def say(panel, text):
    panel.get_by_label("Text to speak").fill(text)
    button(panel, "Speak").click()


def test_speech_plays_to_its_end_and_downloads_and_an_ignored_field_is_named(visit, fleet):
    panel = visit("speak")
    panel.get_by_label("Instructions").fill("Whisper it")
    say(panel, SENTENCE)
    expect(panel.get_by_role("alert").first).to_contain_text("cannot use the instructions")
    name, content = download(panel, "WAV")
    assert name == "speech.wav"
    assert says(fleet, content, SENTENCE, "wav")

    expect(button(panel, "Play")).to_be_visible()
    position, seconds = panel.get_by_label("Position"), len(decode(content)) / 16_000
    assert float(position.input_value()) == pytest.approx(seconds, abs=0.01)
    position.press("ArrowLeft")
    assert float(position.input_value()) == pytest.approx(max(0, seconds - 5), abs=0.01)


def test_sound_starts_before_the_reply_is_complete(page, visit):
    page.add_init_script(STALL_SPEECH)
    say(panel := visit("speak"), "Good morning. How are you?")
    expect(panel.get_by_label("Position")).to_have_value(MOVED)
    expect(panel.get_by_role("status")).to_have_text("Making speech")
    button(panel, "Cancel").click()
    expect(button(panel, "Play")).to_be_visible()


def test_text_that_cannot_be_spoken_gets_the_servers_message(visit):
    say(panel := visit("speak"), "?!")
    expect(panel.get_by_role("alert").first).to_contain_text("nothing that can be spoken")
    expect(button(panel, "Play")).to_be_disabled()


def test_a_voice_is_cloned_with_consent_used_and_deleted(page, visit, fleet):
    sample = (references("cosyvoice2") / "reference.wav").read_bytes()
    panel, dialog = visit("speak"), page.get_by_role("dialog")
    button(panel, "Clone a voice").click()
    dialog.get_by_label("Name").fill(MARKUP)
    choose_file(dialog.get_by_role("group", name="Sample"), *upload(silence(2)))
    button(dialog, "Create voice").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Record the consent")

    record(dialog.get_by_role("group", name="Consent"), seconds=1)
    button(dialog, "Create voice").click()
    expect(dialog.get_by_role("alert")).to_contain_text("The sample is silent")
    choose_file(dialog.get_by_role("group", name="Sample"), "me.wav", sample)
    button(dialog, "Create voice").click()
    expect(panel.get_by_label("Voice", exact=True).locator(":checked")).to_have_text(MARKUP)
    expect(panel.get_by_label("Model")).to_have_value("cosy")
    [consent] = fleet.http.get("/v1/audio/voice_consents").json()["data"]
    [voice] = [v for v in fleet.http.get("/v1/audio/voices").json()["data"] if "consent" in v]
    assert (voice["name"], voice["consent"]) == (MARKUP, consent["id"])

    with page.expect_request("**/v1/audio/speech") as sent:
        say(panel, reference.cases("cosyvoice2")["lm"]["zero_shot"]["text"])
    assert sent.value.post_data_json["voice"] == voice["id"]
    expect(panel.get_by_label("Position")).to_have_value(MOVED)

    page.on("dialog", lambda question: question.accept())
    button(panel, f"Delete {MARKUP}").click()
    expect(panel.get_by_label("Voice", exact=True)).to_have_value("alloy")


def test_without_a_model_that_clones_it_says_what_to_add(page, visit, fleet):
    state = fleet.http.get("/v1/fleet").json()
    state["queues"] = [queue for queue in state["queues"] if queue["model"] != "cosy"]
    page.route("**/v1/fleet", lambda route: route.fulfill(json=state))
    panel = visit("speak")
    expect(panel.get_by_text("No model here can clone a voice")).to_be_visible()
    expect(button(panel, "Clone a voice")).to_be_disabled()
