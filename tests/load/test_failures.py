"""Against a real gateway, whose vocoder is a stand-in."""

from itertools import cycle

import pytest
from websockets.asyncio.client import ClientConnection

from tests.support.stub_gateway import SPEECH, tts_gateway
from tests.support.stubs import UppercaseHandler
from voxfleet.load.generator import FixedConcurrency, WorkloadKind
from voxfleet.load.inputs import QUESTION, read_clip, read_inputs
from voxfleet.load.workloads import CallWorkload, SpeechWorkload
from voxfleet_shared.errors import SetupError


async def test_a_429_is_a_refusal_and_anything_else_an_error(redis_server, bus, tmp_path):
    own = {"redis_url": redis_server.url, "data_dir": tmp_path}
    for limits in ({"max_requests": 0, "max_sessions": 0}, {}):
        async with tts_gateway(bus, UppercaseHandler(), **own, **limits) as client:
            speech = SpeechWorkload(client, SPEECH | {"model": "absent"}, cycle(["Hello."]))
            call = CallWorkload(
                client, WorkloadKind.CALL.fields(model="absent"), cycle([read_clip(QUESTION)])
            )
            for workload in (speech, call):
                [failure] = await FixedConcurrency(1).send(workload, 0)
                assert failure.is_refusal == bool(limits)
                assert ("at once" if limits else "absent") in failure.reason


async def test_a_call_that_is_closed_before_it_sends_reports_the_servers_error(
    redis_server, bus, tmp_path, monkeypatch
):
    send = ClientConnection.send

    async def send_too_late(socket, message):
        await socket.wait_closed()
        await send(socket, message)

    monkeypatch.setattr(ClientConnection, "send", send_too_late)
    own = {"redis_url": redis_server.url, "data_dir": tmp_path}
    async with tts_gateway(bus, UppercaseHandler(), **own) as client:
        fields, clips = WorkloadKind.CALL.fields(model="absent"), cycle([read_clip(QUESTION)])
        [failure] = await FixedConcurrency(1).send(CallWorkload(client, fields, clips), 0)
    assert "absent" in failure.reason


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        (WorkloadKind.TRANSCRIPTION, b"words", "input.txt: The file could not be decoded"),
        (WorkloadKind.SPEECH, b"\xff\x00", "not text"),
        (WorkloadKind.CHAT, b" \n", "holds no text"),
    ],
)
def test_a_bad_input_is_named(tmp_path, kind, content, cause):
    (file := tmp_path / "input.txt").write_bytes(content)
    with pytest.raises(SetupError, match=cause):
        read_inputs(kind, [file], [])


def test_no_option_is_ignored():
    with pytest.raises(SetupError, match="--max-tokens does not apply to speech"):
        WorkloadKind.SPEECH.fields(max_tokens=5, voice="ash")
    with pytest.raises(SetupError, match="--text does not apply to call"):
        read_inputs(WorkloadKind.CALL, [], ["Hello."])
