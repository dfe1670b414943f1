"""Runs the clients' fleet until its input closes. It alone here needs voxfleet's environment."""

import os
import sys
from pathlib import Path

from tests.clients.support import QUESTION, REQUEST, recording_path
from tests.support.audio import speak
from tests.support.chat_models import tool_user
from tests.support.chats import SMOL
from tests.support.fleets import compact_fleet
from tests.support.realtime import on_the_wire
from tests.support.voices import steady_hub_cache
from voxfleet_shared.config import ModelConfig


def record(folder, line):
    recording_path(folder, line).write_bytes(on_the_wire(speak(line)))


def main(folder):
    models = {
        "whisper": {"source": "openai/whisper-base"},
        "smol": {"source": SMOL, "context": 2048},
        "tool-user": {"source": str(tool_user(folder / "tool-user"))},
        "piper": {"family": "piper", "source": "rhasspy/piper-voices"},
    }
    downloaded = [ModelConfig(**models[name]) for name in ("whisper", "smol")]
    os.environ["HF_HUB_CACHE"] = str(steady_hub_cache(folder / "hub", downloaded))
    config = {"models": models, "defaults": {"chat": "smol"}, "wyoming_port": 0}
    with compact_fleet(folder, config, ("encoder", "decoder", "vocoder")) as fleet:
        for line in (QUESTION, REQUEST):
            record(folder, line)
        for voice in ("alloy", "ash"):  # The clients would not wait for one to load.
            fleet.speak("Hello.", voice)
        print(fleet.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
