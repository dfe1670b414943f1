"""One fleet and one Chromium, whose microphone says REQUEST once each time it is opened."""

import functools
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.pages import REQUEST, Visitor
from tests.support import reference
from tests.support.audio import silence, speak, upload
from tests.support.fleets import compact_fleet
from tests.support.kokoro import kokoro_folder
from tests.support.needs import missing

TIMEOUT_MS = 120_000
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# Each window would load its address bar's pop-ups as two pages, at twice the cost of the rest.
UNUSED_FEATURES = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup"


@pytest.fixture(scope="package")
def fleet(browser, tmp_path_factory):
    models = {
        "whisper-base": {"source": "openai/whisper-base"},
        "chat": {"source": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        "speaker": {"source": "resemblyzer"},
        "piper": {"family": "piper", "source": "rhasspy/piper-voices"},
        "kokoro": {"family": "kokoro", "source": str(kokoro_folder())},
    }
    roles = ["encoder", "decoder", "vocoder"]
    if (checkpoint := reference.FOLDER / "cosyvoice2" / "checkpoint").is_dir():
        models["cosy"] = {"source": str(checkpoint), "dtype": "float32"}
        roles.append("speech-tokens")
    with compact_fleet(tmp_path_factory.mktemp("console"), {"models": models}, roles) as running:
        yield running


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        missing("Chromium is not on PATH")
    microphone = tmp_path_factory.mktemp("microphone") / "question.wav"
    microphone.write_bytes(upload(silence(0.5), speak(REQUEST), silence(2))[1])
    flags = [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP console.internal 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
    ]
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        launch = functools.partial(playwright.chromium.launch, executable_path=program)
        with launch(args=flags) as plain:  # A second --disable-features replaces Playwright's own.
            command = plain.new_browser_cdp_session().send("SystemInfo.getInfo")["commandLine"]
        disabled = ",".join([*re.findall(r"--disable-features=(\S+)", command), UNUSED_FEATURES])
        yield launch(args=[*flags, f"--disable-features={disabled}"])


@pytest.fixture
def page(browser):
    """A blank page that may use the microphone."""
    with browser.new_context(permissions=["microphone"], reduced_motion="reduce") as context:
        context.set_default_timeout(TIMEOUT_MS)
        yield context.new_page()


@pytest.fixture
def visit(page, fleet):
    """Call it to open a tab. Any page error, policy violation or foreign request fails the test."""
    visitor = Visitor(page, fleet.url)
    yield visitor
    assert not visitor.errors


@pytest.fixture
def no_jobs_remain(fleet):
    yield
    while jobs := fleet.http.get("/v1/jobs").json()["data"]:
        for job in jobs:
            fleet.http.delete(f"/v1/jobs/{job['id']}")
