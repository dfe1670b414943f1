"""How a clip's embeddings are named and made, and what an embedding's id stands for."""

import asyncio
import hashlib
import math
from collections.abc import Callable

from voxfleet_gateway.audio.embeddings import TENSOR, Embeddings
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.tensor_cache import TensorSpec
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.storage.records import Record
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE, EncodeTask, Role

_BYTES_PER_VALUE = 4
_QUICKLY_HASHED_S = 30


async def embedding_of(
    backend: Backend,
    model: ServedModel,
    clip: Samples | Embeddings,
    exact: bool = True,
    whole: bool = True,
) -> TensorSpec:
    """`exact` and `whole` are those of `EncodeTask`."""
    if isinstance(clip, Embeddings):
        tensors = {TENSOR: clip.rows}
        return TensorSpec(
            clip.name, clip.rows.nbytes, model.stage(Role.DECODER), lambda: tensors, None
        )
    card, stage = model.card, model.stage(Role.ENCODER)
    variants = sorted({each.variant for each in backend.registry.ready(stage)})
    # With the key, or a quick reply would tell one what another has sent.
    name = await digest_of(f"{backend.key} {card.weights} {variants} {exact} {whole}", clip)
    seconds = max(len(clip) / SAMPLE_RATE, 0 if whole else card.window_seconds)
    return TensorSpec(
        name,
        math.ceil(seconds * card.tokens_per_second) * card.width * _BYTES_PER_VALUE,
        stage,
        inputs=lambda: {"samples": clip},
        task=lambda audio: EncodeTask(audio=audio, embeddings=name, exact=exact, whole=whole),
    )


def check_takes_embeddings(model: ServedModel) -> None:
    if not model.card.context:
        raise InvalidRequestError(
            f"The model '{model.name}' takes no embeddings, since its decoder is not an LLM; "
            "send the audio as 'file'.",
            param="model",
            code="unsupported_model",
        )


async def held_record(
    backend: Backend, embedding_id: str, param: str, hold: Callable[[int], None]
) -> Record:
    record = await backend.records.clip(embedding_id, param)
    hold(sum(tensor.nbytes for tensor in record.tensors.values()))
    return record


def is_audio(record: Record) -> bool:
    """Otherwise it holds a client's own embeddings."""
    return TENSOR not in record.tensors


def clip_in(record: Record, model: ServedModel, param: str) -> Samples | Embeddings:
    if (owner := record.fields["model"]) != model.name:
        raise _mismatch(record.id, f"belongs to the model '{owner}', not '{model.name}'", param)
    if is_audio(record):
        return record.tensors["samples"]
    check_weights(record.id, record.fields["weights"], model, param)
    return Embeddings(record.id, record.tensors[TENSOR], model.card.tokens_per_second)


def check_weights(embedding_id: str, weights: str, model: ServedModel, param: str) -> None:
    """Only audio can be encoded again for a new checkpoint."""
    if weights != model.card.weights:
        fault = f"was sent when the model '{model.name}' had other weights"
        raise _mismatch(embedding_id, fault, param)


def _mismatch(embedding_id: str, fault: str, param: str) -> InvalidRequestError:
    message = f"The embedding {embedding_id} {fault}."
    return InvalidRequestError(message, param=param, code="embedding_model_mismatch")


async def digest_of(settings: str, samples: Samples) -> str:
    digest = hashlib.sha256(settings.encode())
    if len(samples) > _QUICKLY_HASHED_S * SAMPLE_RATE:
        await asyncio.to_thread(digest.update, samples.data)
    else:
        digest.update(samples.data)
    return digest.hexdigest()
