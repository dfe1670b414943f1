"""A worker's death does not end a call."""

import pytest

from tests.support.audio import SENTENCE
from tests.support.calls import TRANSCRIPTION, reading, said, turn
from tests.support.fleets import compact_fleet
from tests.support.processes import wait_until
from tests.support.realtime import call
from tests.support.sentences import VARIED

TEXT = " ".join(VARIED[:10])


@pytest.mark.survival
async def test_a_reply_moves_to_another_worker_and_fails_alone_if_there_is_none(tmp_path):
    config = {
        "models": {"piper": {"source": "rhasspy/piper-voices"}},
        "bus": {"lease_s": 1.5, "worker_wait_s": 3, "restart_grace_s": 1},
    }
    with compact_fleet(tmp_path, config, ("vocoder", "vocoder")) as fleet:
        async with call(fleet.url, model="rhasspy/piper-voices") as caller:
            await caller.send("response.create", response=reading(TEXT))
            await caller.next("response.output_audio.delta")
            fleet.processes["vocoder-0"].popen.kill()
            moved = await caller.response()

            fleet.processes["vocoder-1"].popen.kill()
            failed = await caller.respond(**reading(SENTENCE))

            fleet.start("vocoder-2", "worker", "vocoder")
            wait_until(fleet.is_ready)
            again = await caller.respond(**reading(SENTENCE))

            await caller.play(turn(SENTENCE))
            no_recogniser = await caller.response()

            fleet.processes["vocoder-2"].popen.terminate()
            fleet.processes["vocoder-2"].popen.wait()
            await caller.respond(**reading(SENTENCE))  # Now the gateway knows.
            await caller.update(instructions="Be brief.")
            await caller.play(turn(SENTENCE))
            no_vocoder = await caller.response()
    assert (moved["status"], said(moved)) == ("completed", TEXT)
    assert failed["status_details"]["error"]["code"] == "service_unavailable"
    assert (again["status"], said(again)) == ("completed", SENTENCE)
    assert no_recogniser["status_details"]["error"]["code"] == "unsupported_model"
    assert no_vocoder["status_details"]["error"]["code"] == "service_unavailable"
    assert not caller.of("error")
    assert not caller.of(f"{TRANSCRIPTION}.completed")
