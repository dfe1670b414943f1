"""POST /v1/chat/completions."""

import io

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.clips import read_clip
from voxfleet_gateway.pipelines.converse import Conversation, check_room, converse
from voxfleet_gateway.routes.chat_fields import ChatFields
from voxfleet_gateway.routes.chat_messages import Part
from voxfleet_gateway.routes.chat_replies import chunks, completion
from voxfleet_gateway.routes.fields import from_base64
from voxfleet_gateway.routes.responses import Resources, event_stream, while_connected
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability

router = APIRouter(prefix="/v1/chat", tags=["chat"])


@router.post("/completions")
async def create_chat_completion(request: Request, resources: Resources) -> Response:
    backend: Backend = request.app.state.backend
    fields = ChatFields.parse(await request.body())

    async def respond() -> Response:
        model = await backend.catalog.resolve(fields.model, Capability.CHAT)
        task = fields.task(model.card.sampling)
        clips = []
        for part in fields.audio_parts:
            clips.append(await _clip(backend, model, part))
            check_room(model, (), clips)
        pieces = converse(backend, Conversation(model, task, clips))
        resources.push_async_callback(pieces.aclose)
        if fields.stream:
            with_usage = fields.stream_options.include_usage
            return await event_stream(chunks(pieces, model.name, with_usage))
        return JSONResponse(await completion(pieces, model.name, fields.logprobs))

    return await while_connected(request, respond())


async def _clip(backend: Backend, model: Model, part: Part) -> Samples:
    if part.type == "input_audio" and (audio := part.input_audio):
        file = io.BytesIO(from_base64(audio.data, "messages"))
        return await read_clip(file, f"audio.{audio.format}", model, "messages")
    clip = await backend.clips.find(part.id or "", "messages")
    if clip.model != model.name:
        raise InvalidRequestError(
            f"The embedding {clip.id} belongs to the model '{clip.model}', not '{model.name}'.",
            param="messages",
            code="embedding_model_mismatch",
        )
    return clip.samples
