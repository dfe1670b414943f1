"""What all the tabs share, and the Fleet tab."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.pages import MARKUP, button, choose_file, frozen, open_tab

pytestmark = pytest.mark.console

TABS = ("transcribe", "speak", "talk", "jobs", "usage", "fleet")


def test_the_page_has_a_strict_policy_and_unknown_paths_stay_json(fleet):
    for path in ("/", "/console/main.js"):
        policy = fleet.http.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    for path in ("/nothing", "/console/nothing.js", "/console/ui", "/console/%2e%2e/process.py"):
        response = fleet.http.get(path)
        assert response.status_code == 404
        assert "Not Found" in response.json()["error"]["message"]


def test_keys_move_between_tabs_and_back_returns(page, visit):
    visit("transcribe")
    page.get_by_role("tab", name="Transcribe").focus()
    for key, title in (("ArrowRight", "Speak"), ("End", "Fleet"), ("ArrowRight", "Transcribe")):
        page.keyboard.press(key)
        expect(page.get_by_role("tab", selected=True)).to_have_text(title)
        expect(page.get_by_role("tab", name=title)).to_be_focused()
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")


def test_every_tab_fits_a_phone_and_names_its_controls(page, visit):
    page.set_viewport_size({"width": 360, "height": 740})
    for tab in TABS:
        expect(panel := visit(tab)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        unnamed = r"- (button|combobox|textbox|slider|spinbutton)(?! \")"
        assert not re.search(unnamed, panel.aria_snapshot())


def test_it_works_behind_a_path_prefix(page, visit, fleet):
    asked = []

    def proxy(route):
        asked.append(route.request.url.removeprefix(fleet.url))
        route.fulfill(response=route.fetch(url=route.request.url.replace("/voice/", "/", 1)))

    page.route("**/*", proxy)
    visit("fleet", f"{fleet.url}/voice")
    expect(page.locator("#health")).to_contain_text("workers ready")
    page.unroute_all(behavior="ignoreErrors")
    assert "/voice/v1/models" in asked
    assert all(path.startswith("/voice/") for path in asked)


def test_a_refused_microphone_is_explained(page, visit):
    page.context.clear_permissions()
    page.context.grant_permissions([])
    panel = visit("transcribe")
    button(panel, "Record").click()
    expect(panel.get_by_role("alert").first).to_contain_text("The microphone was refused")


def test_a_page_that_is_not_secure_says_why_it_has_no_microphone(visit, fleet):
    panel = visit("talk", fleet.url.replace("127.0.0.1", "console.internal"))
    button(panel, "Start talking").click()
    expect(panel.get_by_role("alert").first).to_contain_text("over HTTPS, or at localhost")


def test_the_fleet_lists_each_worker_and_queue(visit, fleet):
    panel, state = visit("fleet"), fleet.http.get("/v1/fleet").json()
    workers = panel.get_by_role("table", name="Workers").locator("tbody tr")
    expect(workers).to_contain_text([f"{w['host']}:{w['pid']}" for w in state["workers"]])
    stages = {(queue["model"], queue["role"]) for queue in state["queues"]}
    expect(panel.get_by_role("table", name="Queues").locator("tbody tr")).to_have_count(len(stages))


def test_the_fleet_shows_a_backlog_a_lost_worker_and_an_outage(page, visit, fleet):
    state = fleet.http.get("/v1/fleet").json()
    waiting = {"waiting_for": ["file descriptors"]}  # Which is no worker.
    page.route("**/readyz", lambda route: route.fulfill(status=503, json=waiting))
    state["workers"] = [w | {"host": MARKUP} for w in state["workers"] if w["role"] != "encoder"]
    next(queue for queue in state["queues"] if queue["role"] == "encoder")["waiting"] = 7
    panel = visit("fleet")

    page.route("**/v1/fleet", lambda route: route.fulfill(json=state))
    expect(page.locator("#health")).to_have_text("1 worker missing")
    expect(panel.get_by_role("row").filter(has_text="7 waiting")).to_contain_text("none ready")
    expect(panel.get_by_role("table", name="Workers")).to_contain_text(MARKUP)

    page.route("**/v1/fleet", lambda route: route.abort())
    expect(panel.get_by_role("alert")).to_contain_text("cannot be reached")
    page.route("**/v1/audio/transcriptions", lambda route: route.abort())
    choose_file(other := open_tab(page, "Transcribe"), "a.wav", b"unsent")
    expect(other.get_by_role("alert").first).to_have_text("The server cannot be reached.")
    page.unroute_all()
    expect(other.get_by_role("alert").first).to_contain_text("It is back")
    expect(page.locator("#health")).to_contain_text("workers ready")
    expect(open_tab(page, "Fleet").get_by_role("alert")).to_be_empty()


def test_a_frozen_worker_is_counted_until_it_wakes(page, visit, fleet):
    panel, count = visit("fleet"), len(fleet.processes) - 1
    decoder = fleet.processes["decoder-1"]
    silent = panel.get_by_role("row").filter(has_text="not answering")
    expect(panel).to_contain_text(f"{count} of {count}")
    with frozen(decoder):
        expect(silent).to_contain_text(f":{decoder.popen.pid}")
        expect(panel).to_contain_text(f"{count - 1} of {count}")
        page.reload()  # A page that never saw it.
        expect(silent.first).to_contain_text("decoder")
        expect(page.locator("#health")).to_contain_text("missing")
    expect(panel).to_contain_text(f"{count} of {count}")
    expect(silent).to_have_count(0)


def test_a_lost_replica_is_missing_until_it_is_replaced(page, visit):
    visit("fleet")
    counts = page.evaluate("""async () => {
        const { MissingWorkers } = await import("./console/api/catalog.js");
        const missing = new MissingWorkers();
        const count = (ids, waitingFor = []) => {
          const workers = [...ids].map((id) => ({ id, role: "encoder", models: ["m"] }));
          return missing.update({ workers, queues: [] }, waitingFor).length;
        };
        return [count("ab"), count("a"), count("ac"), count("ac", ["m encoder", "m decoder", "n"])];
    }""")
    assert counts == [0, 1, 0, 2]


def test_the_servers_errors_are_reworded_for_users(page, visit, fleet):
    speech = {"model": "piper", "voice": "alloy", "input": "Hello."}
    changes = [{"voice": "gone"}, {"model": "gone"}, {"input": "a" * 100_001}, {"speed": 0}]
    replies = [fleet.http.post("/v1/audio/speech", json=speech | each) for each in changes]
    problems = [reply.json()["error"] for reply in replies] + [
        {"code": "insufficient_storage", "message": "Cannot write to data_dir: No space."},
        {"code": "request_too_large", "message": "The limit is 2 MB (max_upload_mb)."},
        {"code": "voice_substituted"},
        {"code": "never_heard_of"},
    ]
    visit("fleet")
    reword = "async (all) => all.map((await import('./console/api/messages.js')).toUserMessage)"
    assert page.evaluate(reword, problems) == [
        "That voice is no longer available. Choose another.",
        "That model is no longer available. Choose another.",
        "The text should have at most 100,000 characters, not 100,001.",
        "The speed should be greater than or equal to 0.25, not 0.",
        "The server's disk is full. Delete jobs that you do not need, or tell whoever runs it.",
        "The limit is 2 MB.",
        "The chosen voice is not available just now, so another speaks in its place.",
        "The server warns: never heard of.",
    ]
