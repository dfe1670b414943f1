"""Each kind of request, as a generator of all that its client receives. Nothing is retried."""

import base64
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from tests.chaos.balancer import Balancer, Gateway
from tests.chaos.compare import Result, compare
from tests.chaos.waiting import until
from tests.support.realtime import Event, call, message

Chunks = AsyncGenerator[bytes]

SEGMENT = "{start} {end} {speaker} {text}\n"

_SAID = "response.output_audio_transcript.delta"
_CHAT: dict[str, Any] = {"model": "chat", "temperature": 0, "max_tokens": 12}
_SPEECH: dict[str, Any] = {"model": "piper", "voice": "alloy", "response_format": "pcm"}


async def transcription(wav: bytes, gateway: Gateway) -> Chunks:
    with gateway.in_use():
        reply = await gateway.sdk.audio.transcriptions.create(**_upload(wav))
    yield reply.text.encode()


async def streamed_transcription(wav: bytes, gateway: Gateway) -> Chunks:
    with gateway.in_use():
        create = gateway.sdk.audio.transcriptions.create
        async with await create(stream=True, **_upload(wav)) as events:
            async for event in events:
                is_delta = event.type == "transcript.text.delta"
                yield (event.delta if is_delta else f"\n{event.text}").encode()


async def diarized_transcription(wav: bytes, gateway: Gateway) -> Chunks:
    fields: dict[str, Any] = {"model": "moss", "response_format": "diarized_json", **_file(wav)}
    with gateway.in_use():
        async with await gateway.sdk.audio.transcriptions.create(stream=True, **fields) as events:
            async for event in events:
                if event.type == "transcript.text.segment":
                    yield SEGMENT.format(**event.model_dump()).encode()


async def chat(question: str, gateway: Gateway) -> Chunks:
    with gateway.in_use():
        reply = await gateway.sdk.chat.completions.create(**_asking(question))
    [choice] = reply.choices
    yield f"{choice.message.content}\n{choice.finish_reason}".encode()


def streamed_chat(question: str, gateway: Gateway) -> Chunks:
    return _streamed_chat(_asking(question), gateway)


def audio_chat(model: str, wav: bytes, gateway: Gateway) -> Chunks:
    clip = {"data": base64.b64encode(wav).decode(), "format": "wav"}
    request = _asking([{"type": "input_audio", "input_audio": clip}])
    return _streamed_chat(request | {"model": model, "max_tokens": 40}, gateway)


async def _streamed_chat(request: dict[str, Any], gateway: Gateway) -> Chunks:
    with gateway.in_use():
        create = gateway.sdk.chat.completions.create
        async with await create(stream=True, **request) as chunks:
            async for chunk in chunks:
                [choice] = chunk.choices
                if choice.delta.content:
                    yield choice.delta.content.encode()
                if choice.finish_reason:
                    yield f"\n{choice.finish_reason}".encode()


async def speech(text: str, gateway: Gateway, **fields: Any) -> Chunks:
    with gateway.in_use():
        create = gateway.sdk.audio.speech.with_streaming_response.create
        async with create(input=text, **_SPEECH | fields) as response:
            async for sound in response.iter_bytes():
                yield sound


async def embedding(model: str, wav: bytes, balancer: Balancer, gateway: Gateway) -> Chunks:
    made = await _post(gateway, "embeddings", data={"model": model}, files=_file(wav))
    yield (await balancer.get(f"/v1/audio/embeddings/{made}")).content


async def transcription_job(wav: bytes, balancer: Balancer, gateway: Gateway) -> Chunks:
    fields = {"model": "whisper", "language": "en", "background": "true"}
    job = await _post(gateway, "transcriptions", data=fields, files=_file(wav))
    yield await _result(balancer, job)


async def speech_job(text: str, balancer: Balancer, gateway: Gateway) -> Chunks:
    job = await _post(gateway, "speech", json={"input": text, "background": True, **_SPEECH})
    yield await _result(balancer, job)


async def realtime(question: bytes, reading: str, gateway: Gateway) -> Chunks:
    """A spoken turn that is answered in text, and then a text that is read aloud."""
    audio_input = {"turn_detection": None, "transcription": {"model": "whisper", "language": "en"}}
    with gateway.in_use():
        async with call(gateway.url, model="chat") as caller:
            await caller.update(audio={"input": audio_input}, temperature=0, max_output_tokens=8)
            await caller.append(question)
            await caller.send("input_audio_buffer.commit")
            final = await caller.next("conversation.item.input_audio_transcription.completed")
            await caller.send("response.create", response={"output_modalities": ["text"]})
            await caller.next("response.output_text.delta")
            try:
                yield final["transcript"].encode()
            except GeneratorExit:  # The call's task group would take hanging up for an error.
                return
            answer = _unfailed(await caller.response())
            order = {"instructions": "Read this aloud verbatim.", "input": [message(reading)]}
            spoken = _unfailed(await caller.respond(**order))
    deltas = caller.of("response.output_text.delta", response_id=answer["id"])
    yield "".join(event["delta"] for event in deltas).encode()
    yield caller.sound(spoken)


async def spoken_call(question: bytes, sounds: Mapping[str, bytes], gateway: Gateway) -> Chunks:
    """A spoken turn with a spoken answer: its transcript, then any chunk that sounds wrong.

    The clock decides where an answer is cut into chunks, so `sounds` has every one that may come.
    """
    with gateway.in_use():
        async with call(gateway.url, model="ultravox") as caller:
            await caller.update(
                audio={"input": {"turn_detection": None}}, instructions="", temperature=0
            )
            await caller.append(question)
            await caller.send("input_audio_buffer.commit")
            await caller.send("response.create")
            first = (await caller.next(_SAID))["delta"]
            try:
                yield first.encode()
            except GeneratorExit:
                return
            _unfailed(await caller.response())
    yield "".join(event["delta"] for event in caller.of(_SAID)[1:]).encode()
    yield wrong_chunks(caller.events, sounds).encode()


def wrong_chunks(events: Sequence[Event], sounds: Mapping[str, bytes]) -> str:
    """A text chunk's transcript comes just ahead of its sound."""
    lines = [("", bytearray())]
    for event in events:
        if event["type"] == _SAID:
            lines.append((event["delta"].strip(), bytearray()))
        elif event["type"] == "response.output_audio.delta":
            lines[-1][1].extend(base64.b64decode(event["delta"]))
    details = ""
    for text, sound in lines:
        result, detail = compare(sounds[text] if text else b"", bytes(sound))
        details += "" if result is Result.RIGHT else f" <{result} sound: {text} {detail}>"
    return details


async def enrol(sample: bytes, transcript: str, gateway: Gateway) -> str:
    """Returns the voice's id."""
    file = "voice.wav", sample
    fields = {"name": "Chaos", "language": "en-US"}
    consent = await _post(gateway, "voice_consents", data=fields, files={"recording": file})
    fields = {"name": "Chaos", "consent": consent, "transcript": transcript}
    return await _post(gateway, "voices", data=fields, files={"audio_sample": file})


def _file(wav: bytes) -> dict[str, tuple[str, bytes]]:
    return {"file": ("speech.wav", wav)}


def _upload(wav: bytes) -> dict[str, Any]:
    return {"model": "whisper", "language": "en", **_file(wav)}


def _asking(question: str | list[dict[str, Any]]) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": question}], **_CHAT}


def _unfailed(response: Event) -> Event:
    if response["status"] in ("failed", "cancelled"):
        raise RuntimeError(f"the response is {response['status']}: {response['status_details']}")
    return response


async def _post(gateway: Gateway, route: str, **content: Any) -> str:
    """Returns the id of what was made."""
    with gateway.in_use():
        response = await gateway.http.post(f"/v1/audio/{route}", **content)
    if response.is_error:
        raise RuntimeError(f"{response.status_code} {response.text}")
    return str(response.json()["id"])


async def _result(balancer: Balancer, job: str) -> bytes:
    async def ended() -> dict[str, Any] | None:
        state = (await balancer.get(f"/v1/jobs/{job}")).json()
        return state if state["finished_at"] else None

    state = await until(ended, every_s=0.25)
    if state["status"] != "completed":
        raise RuntimeError(f"{job} is {state['status']}: {state['error']}")
    return (await balancer.get(f"/v1/jobs/{job}/result")).content
