"""Ways of driving and watching the console."""

import contextlib
import json
import re
import signal
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support import corpus

REQUEST = "Please tell me about the city of London."
MARKUP = "<img src=x onerror=alert(1)><b>bold"

_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation",
    (event) => console.error(`${event.violatedDirective} refused ${event.blockedURI}`))"""
# Chromium logs every refusal by the server, and some tests provoke one.
_REFUSAL = re.compile(r"Failed to load resource.*/(v1/|readyz)")


class Visitor:
    def __init__(self, page, url):
        self.errors = []
        self._page, self._url = page, url
        page.add_init_script(_REPORT_VIOLATIONS)
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._on_message)
        page.on("request", lambda request: self._on_address(request.url))
        page.on("websocket", lambda socket: self._on_address(socket.url))

    def __call__(self, tab, url=None):
        self._url = url or self._url
        self._page.goto(f"{self._url}/#{tab}")
        expect(self._page.locator("#health")).not_to_have_text("Connecting")
        return self._page.locator(f"#{tab.partition('/')[0]}-panel")

    def _on_message(self, message):
        text = f"{message.text} at {message.location['url']}"
        if message.type == "error" and not _REFUSAL.match(text):
            self.errors.append(text)

    def _on_address(self, address):
        if urlsplit(address.removeprefix("blob:")).netloc != urlsplit(self._url).netloc:
            self.errors.append(f"a request to {address}")


class SocketLog:
    """The events that cross the page's socket."""

    def __init__(self, page):
        self._page, self._events = page, []
        page.on("websocket", self._tap)

    def all(self, type):
        """Without the probes of a quiet connection, and their answers."""
        found = (event for event in self._events if event["type"] == type)
        return [e for e in found if "ping" not in (e.get("response_id"), _cause(e))]

    def probe_answers(self):
        return [event for event in self._events if _cause(event) == "ping"]

    def first(self, type):
        return wait_for(self._page, lambda: self.all(type))[0]

    def _tap(self, socket):
        for direction in ("framesent", "framereceived"):
            socket.on(direction, lambda frame: self._events.append(json.loads(frame)))


def _cause(event):
    return event.get("error", {}).get("event_id")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def choose_file(scope, name, content, label="Choose a file"):
    with scope.page.expect_file_chooser() as chooser:
        button(scope, label).click()
    chooser.value.set_files({"name": name, "mimeType": "audio/wav", "buffer": content})


def record(scope, seconds):
    button(scope, "Record").click()
    expect(button(scope, "Stop")).to_contain_text(re.compile(rf"0:(?!0[0-{seconds - 1}])"))
    button(scope, "Stop").click()


def drop_paths(target, *paths):
    """As from a file manager, which alone can drop a folder."""
    box = target.bounding_box()
    place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    session = target.page.context.new_cdp_session(target.page)
    for type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": type, "data": data, **place})


def open_tab(page, title):
    page.get_by_role("tab", name=title).click()
    return page.get_by_role("tabpanel", name=title)


class Dialogs:
    """What the page asks in the browser's own dialogs, each of which is declined."""

    def __init__(self, page):
        self._page, self._asked = page, []
        page.on("dialog", self._answer)

    def next(self):
        wait_for(self._page, lambda: self._asked)
        return self._asked.pop(0)

    def _answer(self, dialog):
        self._asked.append(dialog.message or dialog.type)
        dialog.dismiss()


def would_ask_before_leaving(page):
    return not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")


@contextlib.contextmanager
def frozen(process):
    process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.popen.send_signal(signal.SIGCONT)


def send(panel, text):
    panel.get_by_label("Message").fill(text)
    panel.get_by_label("Message").press("Enter")


def rename(panel, label, name):
    panel.get_by_label(f"Name of speaker {label}").clear()
    panel.page.keyboard.type(f"{name}\n")


def turns(panel, role):
    return panel.locator(f".turn[data-role={role}]")


def download(scope, name):
    """The file's name and content."""
    with scope.page.expect_download() as saved:
        button(scope, f"Download {name}").click()
    return saved.value.suggested_filename, saved.value.path().read_bytes()


def resembles(transcribed, text):
    """A browser's microphone drops samples on a busy machine, which may cost a word."""
    return corpus.character_error_rate([text], [transcribed]) < 30


def wait_for(page, condition):
    """Playwright delivers events only while it is being called."""
    for _ in range(2400):
        if result := condition():
            return result
        page.wait_for_timeout(50)
    raise TimeoutError(f"still false: {condition}")
