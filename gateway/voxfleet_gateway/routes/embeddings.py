"""POST /v1/audio/embeddings, and GET /v1/audio/embeddings/{id}."""

import asyncio

import safetensors.numpy
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.clips import read_clip
from voxfleet_gateway.pipelines.embeddings import Embedder
from voxfleet_gateway.routes.fields import Fields, explaining
from voxfleet_gateway.routes.responses import Resources, while_connected
from voxfleet_gateway.routes.uploads import read_upload
from voxfleet_shared.bus.tensors import Tensors
from voxfleet_shared.messages import Capability, Priority

router = APIRouter(prefix="/v1/audio/embeddings", tags=["audio"])


class EmbeddingForm(Fields):
    model: str


@router.post("")
async def create_embedding(request: Request, resources: Resources) -> Response:
    backend: Backend = request.app.state.backend
    upload = await resources.enter_async_context(read_upload(request))
    with explaining(EmbeddingForm):
        form = EmbeddingForm.model_validate(upload.fields)

    async def respond() -> Response:
        model = await backend.catalog.resolve(form.model, Capability.EMBEDDING)
        samples = await read_clip(upload.file, upload.filename, model, "file")
        tokens, dim = (await _embedded(backend, model, samples))["embeddings"].shape
        clip = await backend.clips.keep(model.name, samples)
        sizes = {"tokens": tokens, "dim": dim, "expires_at": clip.expires_at}
        return JSONResponse(
            {"id": clip.id, "object": "audio.embedding", "model": model.name} | sizes
        )

    return await while_connected(request, respond())


@router.get("/{embedding_id}")
async def download_embedding(request: Request, embedding_id: str) -> Response:
    backend: Backend = request.app.state.backend

    async def respond() -> Response:
        clip = await backend.clips.find(embedding_id, "id")
        model = await backend.catalog.resolve(clip.model, Capability.EMBEDDING)
        tensors = await _embedded(backend, model, clip.samples)
        content = await asyncio.to_thread(safetensors.numpy.save, tensors)
        return Response(content, media_type="application/octet-stream")

    return await while_connected(request, respond())


async def _embedded(backend: Backend, model: Model, samples: Samples) -> Tensors:
    return await Embedder(backend, model, Priority.REQUEST).use(samples, backend.tensors.get)
