"""Models that load on demand, and the Usage tab."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import MARKUP, button, choose_file, open_tab, send, wait_for
from tests.support.processes import serve
from tests.support.usage import by_model

pytestmark = pytest.mark.console


def test_an_unloaded_model_can_be_chosen_and_its_usage_is_shown(page, visit, tmp_path):
    model = {"source": "rhasspy/piper-voices", "threads": 1, "load": "on-demand", "idle_s": 3}
    with serve(tmp_path, {"models": {"piper": model}}) as fleet:
        panel, health = visit("speak", fleet.url), page.locator("#health")
        expect(health).to_have_text("Ready on demand")
        expect(panel.get_by_label("Model")).to_have_value("piper")
        panel.locator("textarea").fill("Good morning.")
        button(panel, "Speak").click()
        expect(button(panel, "Download WAV")).to_be_visible()
        row = open_tab(page, "Fleet").get_by_role("table", name="Models").locator("tbody tr")
        expect(row.locator(".badge")).to_have_text("loaded")
        expect(row.locator(".badge")).to_have_text("unloaded")
        expect(health).to_have_text("Ready on demand")  # Its worker is not missing.

        seconds = round(by_model(fleet.http.get("/v1/usage"))["piper"]["audio_seconds"])
        cells = ["piper", "1", f"0:{seconds:02}", "13", "–", "–"]
        panel = open_tab(page, "Usage")
        expect(panel.get_by_role("table", name="By model").locator("td")).to_have_text(cells)
        page.route("**/v1/usage?*", lambda route: route.abort())
        panel.get_by_label("Period").select_option("Last 7 days")
        expect(panel.get_by_role("alert")).to_contain_text("cannot be reached")


def test_a_wait_for_a_model_shows_its_progress(page, visit, fleet):
    """The state is staged, since a real download ends too soon to be watched."""
    listed, held = fleet.http.get("/v1/models").json(), []
    piper = next(model for model in listed["data"] if model["id"] == "piper")
    piper |= {"load": "on-demand", "state": "downloading", "progress": 0.4}
    best = next(model["alias_of"] for model in listed["data"] if model["id"] == "tts-1-hd")
    next(model for model in listed["data"] if model["id"] == best)["downloaded"] = False
    page.route("**/v1/models", lambda route: route.fulfill(json=listed))
    page.route("**/v1/audio/speech", lambda route: held.append(route))
    page.route_web_socket("**/v1/realtime?*", lambda socket: None)
    panel = visit("speak")
    expect(page.locator("#health")).to_have_text("Downloading models")
    expect(bar := panel.get_by_role("progressbar", name="Downloading piper")).to_be_hidden()
    button(panel, "Speak").click()
    expect(bar).to_have_attribute("value", "0.4")
    [asked] = wait_for(page, lambda: held)
    assert asked.request.post_data_json["model"] == "tts-1-hd"  # Another model may then stand in.
    button(panel, "Cancel").click()
    expect(bar).to_be_hidden()

    piper |= {"state": "loading", "progress": None}
    send(panel := open_tab(page, "Talk"), "Hello.")
    expect(panel.get_by_role("progressbar", name="Loading piper")).to_be_visible()

    whisper = next(model for model in listed["data"] if model["id"] == "whisper-base")
    whisper |= {"load": "on-demand", "state": "downloading"}
    page.route("**/v1/audio/transcriptions", lambda route: held.append(route))
    for tab, label in (("Transcribe", "Choose a file"), ("Jobs", "Choose files")):
        choose_file(panel := open_tab(page, tab), "a.wav", b"unsent", label)
        expect(panel.get_by_role("progressbar", name="Downloading whisper-base")).to_be_visible()
        expect(panel.get_by_role("progressbar", name="Loading piper")).to_have_count(0)

    whisper["state"] = "loaded"
    piper |= {"state": "failed", "error": MARKUP}
    expect(open_tab(page, "Fleet").get_by_role("table", name="Models")).to_contain_text(MARKUP)
    expect(page.locator("#health")).to_have_text("1 model failed")
