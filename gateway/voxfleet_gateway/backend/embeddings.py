"""Tensor specs for a clip's embeddings, and the stored records that embedding ids refer to."""

import asyncio
import hashlib
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.audio.embeddings import EMBEDDINGS_TENSOR, Embeddings
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.tensor_cache import TensorSpec
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.storage.records import Record
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE, EncodeTask, Role

_BYTES_PER_VALUE = 4
_MAX_INLINE_HASH_S = 30


async def embedding_spec(
    backend: Backend,
    model: ServedModel,
    clip: Samples | Embeddings,
    exact: bool = True,
    whole: bool = True,
    spans: NDArray[np.int64] | None = None,
) -> TensorSpec:
    """`exact`, `whole` and `spans` are those of `EncodeTask`."""
    if isinstance(clip, Embeddings):
        tensors = {EMBEDDINGS_TENSOR: clip.rows}
        return TensorSpec(
            clip.name, clip.rows.nbytes, model.stage(Role.DECODER), lambda: tensors, None
        )
    card, stage = model.card, model.stage(Role.ENCODER)
    variants = sorted({each.variant for each in backend.registry.ready(stage)})
    # The API key is hashed in, or a cache hit's speed would reveal what another key has sent.
    settings = f"{backend.key} {card.weights} {variants} {exact} {whole}"
    name = await hash_audio(settings if spans is None else f"{settings} {spans.tolist()}", clip)
    seconds = max(len(clip) / SAMPLE_RATE, 0 if whole else card.window_seconds)
    return TensorSpec(
        name,
        math.ceil(seconds * card.tokens_per_second) * card.width * _BYTES_PER_VALUE,
        stage,
        inputs=lambda: {"samples": clip} if spans is None else {"samples": clip, "spans": spans},
        task=lambda audio: EncodeTask(audio=audio, embeddings=name, exact=exact, whole=whole),
    )


async def load_embedding_record(
    backend: Backend, embedding_id: str, param: str, reserve_bytes: Callable[[int], None]
) -> Record:
    record = await backend.records.get_clip(embedding_id, param)
    reserve_bytes(sum(tensor.nbytes for tensor in record.tensors.values()))
    return record


def holds_audio(record: Record) -> bool:
    """Otherwise the record holds a client's own embeddings."""
    return EMBEDDINGS_TENSOR not in record.tensors


def clip_from_record(record: Record, model: ServedModel, param: str) -> Samples | Embeddings:
    if (owner := record.fields["model"]) != model.name:
        raise _mismatch(record.id, f"belongs to the model '{owner}', not '{model.name}'", param)
    if holds_audio(record):
        return record.tensors["samples"]
    check_weights(record.id, record.fields["weights"], model, param)
    return Embeddings(record.id, record.tensors[EMBEDDINGS_TENSOR], model.card.tokens_per_second)


def check_weights(embedding_id: str, weights: str, model: ServedModel, param: str) -> None:
    """Only audio can be encoded again for a new checkpoint."""
    if weights != model.card.weights:
        problem = f"was sent when the model '{model.name}' had other weights"
        raise _mismatch(embedding_id, problem, param)


def _mismatch(embedding_id: str, problem: str, param: str) -> InvalidRequestError:
    message = f"The embedding {embedding_id} {problem}."
    return InvalidRequestError(message, param=param, code="embedding_model_mismatch")


async def hash_audio(settings: str, samples: Samples) -> str:
    digest = hashlib.sha256(settings.encode())
    if len(samples) > _MAX_INLINE_HASH_S * SAMPLE_RATE:
        await asyncio.to_thread(digest.update, samples.data)
    else:
        digest.update(samples.data)
    return digest.hexdigest()
