"""POST /v1/chat/completions."""

import contextlib
import io
import math

from fastapi import APIRouter, Request, Response

from voxfleet_gateway.api.bodies import read_json
from voxfleet_gateway.api.openai.chat_replies import Events, SpokenReply, chunks, completion
from voxfleet_gateway.api.responses import Resources, event_stream, while_connected
from voxfleet_gateway.audio.clips import Clip, ClipFile, read_clip, seconds_of
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import clip_in, held_record
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.chat.pipeline import ChatRequest, check_context, generate_reply
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.chat import ChatFields, Part
from voxfleet_gateway.schemas.fields import MOST_TEXT, check_text_size
from voxfleet_gateway.tts.pipeline import SpeechRequest, speak_reply
from voxfleet_gateway.tts.voices.directory import ANY_SPEAKER, VoiceDirectory
from voxfleet_shared.errors import InvalidRequestError, NotFoundError
from voxfleet_shared.messages import Capability, Role

router = APIRouter(prefix="/v1/chat", tags=["chat"])

_MOST_HELD_S = 3600


@router.post("/completions")
async def create_chat_completion(request: Request, resources: Resources) -> Response:
    backend: Backend = request.state.backend
    fields = await read_json(request, ChatFields.parse, audio_in="messages")

    async def respond() -> Response:
        parts = fields.audio_parts
        only_ids = {part.type for part in parts} == {"audio_embedding"}
        model = await backend.catalog.resolve(
            fields.model, Capability.CHAT, needs_encoder=not only_ids
        )
        await _recall_spoken_replies(backend, fields)
        task = await offload(64 * len(fields.messages), lambda: fields.task(model.card.sampling))
        check_context(model, task.turns, seconds=0)
        clips = await _clips(request, model, parts)
        if only_ids and not all(isinstance(clip, Embeddings) for clip in clips):
            model = await backend.catalog.resolve(model.name, Capability.CHAT)
        pieces = generate_reply(backend, ChatRequest(model, task, clips))
        events: Events = await resources.enter_async_context(contextlib.aclosing(pieces))
        spoken = None
        if audio := fields.audio:
            cast = await VoiceDirectory(backend).select(ANY_SPEAKER, audio.voice)
            speech = SpeechRequest(
                cast, seed=fields.seed, lexicon=backend.settings.lexicon, live=fields.stream
            )
            with_sound = speak_reply(backend, speech, pieces)
            events = await resources.enter_async_context(contextlib.aclosing(with_sound))
            shelf = backend.records.spoken_replies
            spoken = SpokenReply(shelf.new_id(), audio.format, shelf, cast, backend.volume)
        if fields.stream:
            with_usage = bool(fields.stream_options.include_usage)
            return await event_stream(chunks(events, model.name, with_usage, spoken))
        return await completion(events, model.name, fields.logprobs, spoken, resources)

    return await while_connected(request, respond())


async def _recall_spoken_replies(backend: Backend, fields: ChatFields) -> None:
    characters = 0
    for message in fields.messages:
        if (audio := message.audio) and audio.transcript is None and not message.content:
            if not (record := await backend.records.spoken_replies.find(audio.id)):
                raise NotFoundError(
                    f"The audio {audio.id[:80]!r} has expired, or never existed; send its "
                    "transcript as the message's content.",
                    param="messages",
                    code="audio_not_found",
                )
            audio.transcript = record.fields["transcript"]
            check_text_size(characters := characters + len(audio.transcript), MOST_TEXT, "messages")


async def _clips(request: Request, model: ServedModel, parts: list[Part]) -> list[Clip]:
    """Only a model that hears has them decoded and held. Any other is given transcripts."""
    backend: Backend = request.state.backend
    hears, longest_s = Role.ENCODER in model.card.roles, model.card.clip_seconds
    most_s = min(backend.settings.max_audio_s, _MOST_HELD_S if hears else math.inf)
    clips: list[Clip] = []
    seconds, hold = 0.0, request.state.hold_audio
    for part in parts:
        clip: Clip
        if part.type == "audio_embedding" or not (audio := part.input_audio):
            record = await held_record(backend, part.id or "", "messages", hold)
            clip = clip_in(record, model, "messages")
        elif hears:
            file = io.BytesIO(audio.data)
            clip = await read_clip(file, audio.filename, "messages", longest_s, hold=hold)
        else:
            clip = await ClipFile.measure(audio.data, audio.filename, "messages", longest_s)
        clips.append(clip)
        check_context(model, (), seconds := seconds + seconds_of(clip))
        if seconds > most_s + 1:
            message = f"The clips are too long: together they may last up to {most_s:g} s."
            raise InvalidRequestError(message, param="messages", code="audio_too_long")
    return clips
