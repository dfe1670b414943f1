"""POST /v1/audio/embeddings, and GET /v1/audio/embeddings/{id}."""

import asyncio
from collections.abc import Callable
from typing import BinaryIO

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from voxfleet_gateway.api.bodies import read_upload
from voxfleet_gateway.api.openapi import response, upload_body
from voxfleet_gateway.api.responses import Resources, while_connected
from voxfleet_gateway.asr.recognisers import check_takes_embeddings
from voxfleet_gateway.audio.decoding import read_clip
from voxfleet_gateway.audio.embeddings import EMBEDDINGS_TENSOR, EmbeddingsFile, Rows
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import embedding_spec, holds_audio, load_embedding_record
from voxfleet_gateway.backend.tensor_cache import TensorCache
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.schemas.transcription import EmbeddingForm, EmbeddingObject
from voxfleet_gateway.storage.records import Record
from voxfleet_gateway.storage.usage import Usage
from voxfleet_shared.config import MB
from voxfleet_shared.messages import SAMPLE_RATE, Capability, Priority, Role
from voxfleet_shared.tensor_format import SerialisedTensors, Tensors

router = APIRouter(prefix="/v1/audio/embeddings", tags=["audio"])


@router.post(
    "",
    summary="Encode a clip, or store its embeddings",
    openapi_extra=upload_body(EmbeddingForm, instead=EMBEDDINGS_TENSOR),
)
async def create_embedding(request: Request, resources: Resources) -> EmbeddingObject:
    backend: Backend = request.state.backend
    upload = await read_upload(request, resources, or_file=EMBEDDINGS_TENSOR)
    form = EmbeddingForm.parse(upload.fields)

    async def respond() -> EmbeddingObject:
        has_audio, reserve = upload.field != EMBEDDINGS_TENSOR, request.state.hold_audio
        model = await backend.catalog.resolve(form.model, Capability.EMBEDDING, has_audio)
        fields = {"model": model.name}
        if has_audio:
            max_s = model.card.clip_seconds
            samples = await read_clip(upload.file, upload.filename, "file", max_s, reserve=reserve)
            rows = (await _embed(backend, model, samples))[EMBEDDINGS_TENSOR]
            tensors = {"samples": samples}
        else:
            rows = await _read_rows(upload.file, model, reserve)
            fields, tensors = fields | {"weights": model.card.weights}, {EMBEDDINGS_TENSOR: rows}
        store, (tokens, dim) = backend.records.clips, rows.shape
        clip = await store.add(Record(store.new_id(), fields, tensors))
        seconds = len(samples) / SAMPLE_RATE if has_audio else 0
        await backend.usage.record(model.name, Usage(requests=1, audio_seconds=seconds))
        return {
            "id": clip.id,
            "object": "audio.embedding",
            "model": model.name,
            "tokens": tokens,
            "dim": dim,
            "expires_at": int(clip.fields["expires_at"]),
        }

    return await while_connected(request, respond())


@router.get(
    "/{embedding_id}",
    summary="Download an embedding",
    response_class=Response,
    responses={200: response("safetensors, with `embeddings`", "application/octet-stream")},
)
async def download_embedding(request: Request, embedding_id: str) -> Response:
    backend: Backend = request.state.backend

    async def respond() -> Response:
        clip = await load_embedding_record(backend, embedding_id, "id", request.state.hold_audio)
        tensors = clip.tensors
        if holds_audio(clip):
            model = await backend.catalog.resolve(clip.fields["model"], Capability.EMBEDDING)
            tensors = await _embed(backend, model, tensors["samples"])
        data = SerialisedTensors(tensors)
        headers = {"content-length": str(data.size), "content-type": "application/octet-stream"}
        return StreamingResponse(data.parts(MB), headers=headers)

    return await while_connected(request, respond())


async def _read_rows(file: BinaryIO, model: ServedModel, reserve: Callable[[int], None]) -> Rows:
    if Role.DECODER in model.card.roles:  # An encoder-only worker's card lists no decoder.
        check_takes_embeddings(model)
    opened = await asyncio.to_thread(EmbeddingsFile.open, file, model.card)
    reserve(opened.float32_bytes)
    return await asyncio.to_thread(opened.read)


async def _embed(backend: Backend, model: ServedModel, samples: Samples) -> Tensors:
    spec = await embedding_spec(backend, model, samples)
    cache = TensorCache(backend, [spec], Priority.REQUEST)
    return await cache.use(lambda: backend.tensors.get(spec.name))
