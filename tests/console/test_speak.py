import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.pages import (
    MARKUP,
    Dialogs,
    SocketLog,
    button,
    choose_file,
    download,
    open_tab,
    record,
    wait_for,
)
from tests.support import reference
from tests.support.audio import SENTENCE, decode, silence, upload
from tests.support.needs import references
from tests.support.speech import says

pytestmark = pytest.mark.console

VOICES, CONSENTS = "/v1/audio/voices", "/v1/audio/voice_consents"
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


@pytest.fixture
def sample():
    return (references("cosyvoice2") / "reference.wav").read_bytes()


def stored(fleet):
    """The names of the cloned voices, and of the consents."""
    voices, consents = (fleet.http.get(path).json()["data"] for path in (VOICES, CONSENTS))
    return [v["name"] for v in voices if "consent" in v], [each["name"] for each in consents]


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


def speak_timed(panel, text):
    """Waits until all of it is made, and returns its words' timings."""
    lines = []

    def record_reply(route):
        reply = route.fetch()
        lines.extend(filter(None, reply.text().splitlines()))
        route.fulfill(response=reply)

    panel.page.route("**/v1/audio/speech", record_reply, times=1)
    say(panel, text)
    expect(button(panel, "Download WAV")).to_be_visible()
    events = [json.loads(line.removeprefix("data: ")) for line in lines]
    return [word for event in events for word in event.get("words", ())]


def seek(panel, seconds):
    panel.get_by_label("Position").evaluate(
        "(it, to) => { it.value = to; it.dispatchEvent(new Event('input')); }", seconds
    )


def test_each_word_is_highlighted_in_turn_and_after_a_seek_until_the_text_is_edited(page, visit):
    panel = visit("speak")
    current = panel.locator(".spoken[aria-current]")
    text = f"😀😀 Pay **$5** now, 🎉 friend. {MARKUP}</b> end."
    words = speak_timed(panel, text)
    expected = [each["word"] for each in words]
    assert expected[:4] == ["Pay", "$5", "now,", "friend."]
    assert panel.locator(".spoken").all_text_contents() == expected
    assert panel.locator(".copy").text_content() == f"{text}\n"
    expect(panel.locator(".editor img, .editor b")).to_have_count(0)

    expect(button(panel, "Play")).to_be_visible()
    for word in reversed(words):
        seek(panel, (word["start"] + word["end"]) / 2)
        expect(current).to_have_text(word["word"])
    button(panel, "Play").click()
    expect(current).to_have_text("end.")
    panel.get_by_label("Text to speak").press("x")
    expect(current).to_be_hidden()


def test_the_highlight_lies_under_its_word_in_a_text_that_scrolls(visit):
    panel = visit("speak")
    words = speak_timed(
        panel, "First.\n" + "\n-------- 😀 " * 3 + "\n" * 40 + "😀 " * 99 + "Last.\n"
    )
    expect(button(panel, "Play")).to_be_visible()
    for word in (words[0], words[-1]):
        seek(panel, word["start"])
        expect(current := panel.locator(".spoken[aria-current]")).to_have_text(word["word"])
        expect(current).to_be_in_viewport(ratio=1)
        measure = "all => all.map(it => [it.scrollTop, it.scrollHeight, it.clientWidth])"
        copy, area = panel.locator(".script").evaluate_all(measure)
        assert copy == area


def test_it_starts_on_kokoro_and_takes_a_blend(page, visit):
    panel = visit("speak")
    expect(panel.get_by_label("Model")).to_have_value("kokoro")
    british = panel.locator("optgroup[label='British English'] option[value=bm_george]")
    expect(british).to_have_text("bm_george (man)")
    panel.get_by_label("Blend").fill("af_bela(2)+af_sky")
    expect(panel.get_by_label("Voice", exact=True)).to_be_disabled()
    say(panel, "Hello.")
    expect(panel.locator(".notice")).to_contain_text("af_bela")
    panel.get_by_label("Blend").fill("af_bella(2)+af_sky(1)")
    with page.expect_request("**/v1/audio/speech") as sent:
        assert [each["word"] for each in speak_timed(panel, "Hello.")] == ["Hello."]
    assert sent.value.post_data_json["voice"] == "af_bella(2)+af_sky(1)"
    panel.get_by_label("Model").select_option("piper")
    expect(panel.get_by_label("Blend")).to_be_hidden()
    expect(panel.get_by_label("Voice", exact=True)).to_be_enabled()


def test_without_kokoros_voices_it_starts_on_piper_and_says_why(page, visit, fleet):
    voices = [it for it in fleet.http.get(VOICES).json()["data"] if it.get("model") != "kokoro"]
    page.route(f"**{VOICES}", lambda route: route.fulfill(json={"data": voices}))
    panel = visit("speak")
    expect(panel.get_by_text("could not download the voices of kokoro")).to_be_visible()
    expect(panel.get_by_label("Model")).to_have_value("piper")


def test_a_warning_is_shown_once_with_its_message(visit):
    speak_timed(panel := visit("speak"), '<speak><prosody pitch="high">Hi.</prosody></speak>')
    expect(panel.locator(".notice")).to_have_text([re.compile("pitch")])


def test_audio_starts_before_the_reply_is_complete_and_cancel_stops_it(page, visit):
    page.add_init_script(STALL_SPEECH)
    # No block of audio ever ends, so only Cancel can stop the playing.
    page.add_init_script(
        "Object.defineProperty(AudioScheduledSourceNode.prototype, 'onended', {set() {}})"
    )
    say(panel := visit("speak"), "Good morning. How are you?")
    expect(panel.get_by_label("Position")).to_have_value(MOVED)
    expect(panel.get_by_role("status")).to_have_text("Making speech")
    button(panel, "Cancel").click()
    expect(button(panel, "Play")).to_be_visible()


def test_a_warning_at_the_end_of_speech_is_shown(page, visit):
    warning = {"code": "voice_substituted", "message": "A for B"}
    events = [{"audio": "AAAA" * 800}, {"type": "speech.audio.done", "warnings": [warning]}]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route("**/v1/audio/speech", lambda route: route.fulfill(body=body))
    say(panel := visit("speak"), "Hello.")
    expect(panel.locator(".notice")).to_contain_text("another speaks in its place")


def test_text_that_cannot_be_spoken_is_refused_until_it_is_changed(visit):
    say(panel := visit("speak"), "?!")
    expect(panel.get_by_role("alert").first).to_contain_text("nothing that can be spoken")
    expect(button(panel, "Play")).to_be_disabled()
    panel.get_by_label("Speed").fill("9")
    expect(panel.locator(".notice")).to_have_count(0)
    say(panel, "Hello.")
    expect(panel.locator(".notice")).to_contain_text("The speed should be less than or equal to 4")


def test_a_voice_is_cloned_with_consent_used_and_deleted(page, visit, fleet, sample):
    panel, dialog = visit("speak"), page.get_by_role("dialog")
    button(panel, "Clone a voice").click()
    dialog.get_by_label("Name").fill(MARKUP)
    choose_file(dialog.get_by_role("group", name="Sample"), *upload(silence(2)))
    button(dialog, "Create voice").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Record the consent")

    record(dialog.get_by_role("group", name="Consent"), seconds=1)
    expect(dialog.locator(".notice")).to_have_count(0)
    questions = Dialogs(page)
    page.keyboard.press("Escape")
    assert "the recorded consent" in questions.next()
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

    # Made by another client, with the same consent.
    fields = {"name": "Twin", "consent": consent["id"], "transcript": "Hello."}
    fleet.http.post(VOICES, data=fields, files={"audio_sample": sample}).raise_for_status()
    button(panel, "Delete Twin").click()
    expect(dialog).to_contain_text("another voice needs it")
    expect(dialog.get_by_role("button")).to_have_text(["Close", "Delete voice"])
    button(dialog, "Delete voice").click()
    expect(dialog).to_have_count(0)
    assert stored(fleet) == ([MARKUP], [MARKUP])
    button(panel, f"Delete {MARKUP}").click()
    button(dialog, "Delete voice and consent").click()
    expect(dialog).to_have_count(0)
    expect(panel.get_by_label("Voice", exact=True)).to_have_value("alloy")
    assert stored(fleet) == ([], [])


@pytest.mark.parametrize(("route", "way_out"), [(CONSENTS, "Close"), (VOICES, "Cancel")])
def test_a_cancelled_voice_is_not_kept(page, visit, fleet, sample, route, way_out):
    # The server has stored it, and its reply is still on the way.
    page.add_init_script(f"""const original = fetch;
        window.fetch = async (path, options) => {{
          const response = await original(path, options);
          if (path === "{route[1:]}" && options.method === "POST") {{
            await new Promise((resolve) => (window.release = resolve));
            options.signal?.throwIfAborted();
          }}
          return response;
        }};""")
    button(visit("speak"), "Clone a voice").click()
    (dialog := page.get_by_role("dialog")).get_by_label("Name").fill("Regret")
    for step in ("Consent", "Sample"):
        choose_file(dialog.get_by_role("group", name=step), "me.wav", sample)
    button(dialog, "Create voice").click()
    wait_for(page, lambda: page.evaluate("'release' in window"))
    assert stored(fleet) == (["Regret"] * (route == VOICES), ["Regret"])
    button(dialog, way_out).click()
    expect(page.get_by_role("progressbar")).to_have_count(0)
    page.evaluate("release()")
    wait_for(page, lambda: stored(fleet) == ([], []))
    expect(page.get_by_role("button", name="Delete Regret")).to_have_count(0)


def test_create_during_a_second_recording_uses_that_recording(page, visit, sample):
    page.add_init_script("""const append = FormData.prototype.append;
        FormData.prototype.append = function (name, value) {
          if (name === "recording") window.sent = value.name;
          append.call(this, name, value);
        };""")
    refusal = {"error": {"code": "storage_quota_exceeded", "message": "(max_storage_mb)"}}
    page.route(f"**{CONSENTS}", lambda route: route.fulfill(status=507, json=refusal))
    button(visit("speak"), "Clone a voice").click()
    (dialog := page.get_by_role("dialog")).get_by_label("Name").fill("Second")
    for step in ("Sample", "Consent"):
        choose_file(group := dialog.get_by_role("group", name=step), "first.wav", sample)
    button(group, "Record").click()
    expect(button(group, "Stop")).to_be_visible()
    button(dialog, "Create voice").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Your share of the server's storage")
    assert page.evaluate("sent") == "recording.wav"
    expect(button(group, "Record")).to_be_visible()


def test_a_call_moves_on_from_a_voice_that_is_deleted(page, visit, fleet, sample):
    fields = {"name": "Brief", "language": "en"}
    consent = fleet.http.post(CONSENTS, data=fields, files={"recording": sample}).json()["id"]
    fields = {"name": "Brief", "consent": consent, "transcript": "Hello."}
    voice = fleet.http.post(VOICES, data=fields, files={"audio_sample": sample}).json()["id"]
    wire, panel = SocketLog(page), visit("talk")

    def speaker():
        updates = wire.all("session.updated")
        return updates and updates[-1]["session"]["audio"]["output"]["voice"]

    panel.get_by_label("Voice").select_option("Brief")
    button(panel, "Start talking").click()
    wait_for(page, lambda: speaker() == voice)
    button(panel, "Mute").click()
    button(open_tab(page, "Speak"), "Delete Brief").click()
    button(page, "Delete voice and consent").click()
    wait_for(page, lambda: speaker() == "alloy")
    expect(open_tab(page, "Talk").get_by_role("alert")).to_contain_text("so alloy takes its place")


def test_without_a_model_that_clones_it_says_what_to_add(page, visit, fleet):
    listed = fleet.http.get("/v1/models").json()
    listed["data"] = [model for model in listed["data"] if model["id"] != "cosy"]
    page.route("**/v1/models", lambda route: route.fulfill(json=listed))
    panel = visit("speak")
    expect(panel.get_by_text("No model here can clone a voice")).to_be_visible()
    expect(button(panel, "Clone a voice")).to_be_disabled()
