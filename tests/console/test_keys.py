"""The console of a gateway that has API keys."""

import contextlib
import json
import re
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from tests.console.pages import button, choose_file, download, open_tab, send, turns, wait_for
from tests.support.audio import SENTENCE, silence, speak, upload, words
from tests.support.needs import references
from tests.support.processes import Gateway, wait_until

pytestmark = pytest.mark.console

ANN = "ann-c2VjcmV0/+(no,subprotocol)=="
BOB = "bob-0123456789abcdef"
IDLE = "idle-0123456789abcdef"


@pytest.fixture(scope="module")
def locked(fleet):
    """A second gateway on the same workers."""
    keys = {
        "ann": {"key": ANN},
        "bob": {"key": BOB, "max_sessions": 0},
        "idle": {"key": IDLE, "max_requests": 0},
    }
    process = fleet.start("locked", "gateway", VOXFLEET_KEYS=json.dumps(keys))
    gateway = Gateway(process.wait_for_output(r" at (http\S+)")[1])
    with contextlib.closing(fleet.processes.pop("locked")), gateway.http:
        wait_until(gateway.is_ready)
        yield gateway


@pytest.fixture
def dialog(page):
    return page.get_by_role("dialog", name="API key")


@pytest.fixture
def enter(page, dialog):
    """Call it to type a key into the dialog, and wait for the page that has it."""

    def type_key(key):
        expect(dialog.locator("input")).to_be_focused()
        with page.expect_event("load"):
            page.keyboard.type(f"{key}\n")
        expect(page.locator("#health")).to_contain_text("workers ready")

    return type_key


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def post(gateway, key, route, files, **fields):
    reply = gateway.http.post(f"/v1/audio/{route}", headers=bearer(key), files=files, data=fields)
    return reply.raise_for_status().json()


def test_a_key_is_asked_for_once_checked_and_kept_for_the_tab(page, visit, locked, dialog, enter):
    page.set_viewport_size({"width": 360, "height": 740})
    visit("jobs", locked.url)
    expect(dialog).to_contain_text("This server needs a key")
    page.keyboard.press("Escape")
    page.wait_for_event("requestfinished")
    expect(dialog).to_have_count(0)
    expect(page.locator("#health")).to_have_text("No access")

    button(page, "API key").press("Enter")
    for wrong in ("wrong", "ключ"):
        page.keyboard.type(wrong)
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_have_text("The server does not accept that key.")
    assert page.evaluate("sessionStorage.length") == 0
    enter(f" {BOB} ")
    expect(page.get_by_text("No jobs here")).to_be_visible()
    expect(dialog).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.context.storage_state() == {"cookies": [], "origins": []}

    page.evaluate("sessionStorage.setItem(sessionStorage.key(0), 'revoked')")
    page.reload()
    expect(dialog).to_contain_text("no longer accepts this tab's key")


def test_every_tab_sends_the_key_and_no_address_holds_it(page, visit, locked, enter):
    addresses = []
    for event in ("request", "websocket"):
        page.on(event, lambda sent: addresses.append(unquote(sent.url)))
    panel, file = visit("transcribe", locked.url), upload(speak())
    enter(ANN)
    choose_file(panel, *file)
    assert b"-->" in download(panel, "SRT")[1]

    choose_file(panel := open_tab(page, "Jobs"), *file, label="Choose files")
    row = panel.get_by_role("listitem").filter(has_text=file[0])
    assert words(download(row, "Text")[1].decode()) == words(SENTENCE)

    (panel := open_tab(page, "Speak")).get_by_label("Text to speak").fill("Hello.")
    button(panel, "Speak").click()
    assert download(panel, "WAV")[1].startswith(b"RIFF")

    send(panel := open_tab(page, "Talk"), "Say hello.")
    expect(turns(panel, "assistant").locator("p")).not_to_be_empty()
    button(panel, "End call").click()
    assert not [address for address in addresses if re.search(f"{ANN[:12]}|ek_", address)]


def test_nothing_of_a_key_stays_once_it_is_changed_or_forgotten(page, visit, locked, dialog, enter):
    sample = (references("cosyvoice2") / "reference.wav").read_bytes()
    voice = {"name": "private voice", "language": "en"}
    consent = post(locked, ANN, "voice_consents", {"recording": sample}, **voice)["id"]
    post(locked, ANN, "voices", {"audio_sample": sample}, name=voice["name"], consent=consent)
    file = {"file": ("private.wav", upload(silence(0.1))[1])}
    job = post(locked, ANN, "transcriptions", file, model="whisper-base", background="true")
    body, private = page.locator("body"), re.compile(f"private|{job['id']}")

    visit(f"transcribe/{job['id']}", locked.url)
    enter(ANN)
    expect(page.get_by_role("heading", name="private.wav")).to_be_visible()
    expect(body).to_contain_text("private voice")
    button(page, "API key").click()
    enter(BOB)
    assert page.url == f"{locked.url}/#transcribe"
    expect(open_tab(page, "Jobs").get_by_text("No jobs here")).to_be_visible()
    expect(body).not_to_contain_text(private)

    button(page, "API key").click()
    enter(ANN)
    expect(page.get_by_role("link", name="private.wav")).to_be_visible()
    uploads = []  # One that is under way makes the page ask before it is left.
    page.route("**/v1/audio/transcriptions", lambda route: uploads.append(route))
    choose_file(page.locator("#jobs-panel"), *file["file"], label="Choose files")
    wait_for(page, lambda: uploads)
    page.on("dialog", lambda question: question.dismiss())
    button(page, "API key").click()
    expect(dialog).to_contain_text("discards the uploads to Jobs")
    button(dialog, "Forget key").click()
    expect(dialog).to_contain_text("This server needs a key")
    expect(body).not_to_contain_text(private)
    assert page.evaluate("sessionStorage.length") == 0


def test_a_refusal_at_a_limit_is_shown_in_plain_words(page, visit, locked, enter):
    panel = visit("transcribe", locked.url)
    enter(IDLE)
    message = "Too many requests are under way. Try again shortly."
    choose_file(panel, *upload(silence(1)))
    expect(panel.get_by_role("alert").first).to_have_text(message)
    expect(panel.locator(".notice")).to_have_attribute("title", re.compile("max_requests"))
    choose_file(panel := open_tab(page, "Jobs"), "big.wav", bytes(4 << 20), label="Choose files")
    expect(panel.get_by_role("listitem").filter(has_text="big.wav")).to_contain_text(message)
    send(panel := open_tab(page, "Talk"), "Hello")
    expect(panel.get_by_role("alert")).to_have_text(message)

    button(page, "API key").click()
    enter(BOB)
    with page.expect_websocket():
        send(panel, "Hello")
    expect(panel.get_by_role("heading", name="Not connected")).to_be_visible()
    expect(panel.locator(".notice")).to_contain_text(["Too many calls"])
    expect(panel.locator(".notice")).to_have_count(1)


def test_a_fleet_without_keys_is_sent_none_and_needs_no_storage(page, visit, dialog):
    page.add_init_script(
        "Object.defineProperty(window, 'sessionStorage', {get() { throw new DOMException(); }})"
    )
    with page.expect_request("**/v1/models") as sent:
        visit("fleet")
    expect(page.locator("#health")).to_contain_text("workers ready")
    assert "authorization" not in sent.value.all_headers()
    expect(button(page, "API key").or_(dialog)).to_have_count(0)
