"""Where redaction applies: a request's passages, a job's stored hints, and its corrections."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Collection
from dataclasses import replace
from typing import Any

from voxfleet_gateway.asr.redaction.languages import supported_languages
from voxfleet_gateway.asr.redaction.masking import (
    Redactor,
    terms_without_items,
    without_items,
)
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.faster_whisper import UNSUPPORTED, unsupported_notices
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.schemas.transcription import TranslationForm
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.messages import Capability

_HINT_FIELDS = ("prompt", "initial_prompt", "keywords", "hotwords")


async def check_redaction(backend: Backend, request: TranscriptionRequest) -> None:
    """Refuse a request whose text could not be masked, or would be saved unmasked."""
    if not request.redact:
        return
    lacking = set(request.decoding.languages) - supported_languages(request.redact)
    if lacking and request.decoding.capability is Capability.TRANSCRIPTION:
        raise _refusal(f"Redaction lacks the words that it needs in the language '{min(lacking)}'.")
    if saves := await backend.redis_saves_to_disk():
        raise _refusal(
            "Unmasked text passes through Redis, which is set to save to disk. "
            'Run it with --save "" --appendonly no.'
        )
    if saves is None and not backend.settings.redis_in_memory:
        raise _refusal(
            "Unmasked text passes through Redis, which will not say whether it saves to disk. "
            "If it does not, set redis_in_memory."
        )


def _refusal(message: str) -> InvalidRequestError:
    return InvalidRequestError(message, param="redact", code="redaction_unavailable")


async def redact_passages(
    passages: AsyncGenerator[Passage], request: TranscriptionRequest, notices: list[Notice]
) -> AsyncGenerator[Passage]:
    redactor = Redactor(request.redact, request.decoding)
    async with contextlib.aclosing(passages):
        async for passage in passages:
            for masked in await asyncio.to_thread(redactor.add, passage):
                yield masked
    for masked in await asyncio.to_thread(redactor.finish):
        yield masked
    for lacking in sorted(redactor.lacking):
        message = f"Redaction lacks {lacking}, so all the text in it is masked."
        notices.append(Notice("language_redacted", message))


def with_hints_redacted(fields: dict[str, Any], form: TranslationForm) -> dict[str, Any]:
    """A job stores its request, whose prompt may be an earlier part of the same call."""
    named = [tag.lower().replace("_", "-") for tag in (form.language, *form.languages) if tag]
    codes = [tag.partition("-")[0] for tag in named]
    prompt = without_items(form.prompt, form.redact, codes)
    keywords = terms_without_items(form.keywords, form.redact, codes)
    # An ignored field needs only its name, for its warning, and `prefix` holds text.
    ignored = {name for name in UNSUPPORTED if unsupported_notices({name: fields.get(name)})}
    others = {name: value for name, value in fields.items() if name not in _HINT_FIELDS}
    return others | dict.fromkeys(ignored, "") | {"prompt": prompt, "keywords": keywords}


def redact_corrections(
    edited: Transcript, original: Transcript, kinds: Collection[RedactionKind]
) -> Transcript:
    """Only typed words are masked, so that one correction hides nothing elsewhere."""
    spared = {(word.text.strip(), word.start) for it in original.passages for word in it.words}
    redactor = Redactor(kinds, edited.decoding, spared)
    for passage in edited.passages:
        redactor.hold(passage)
    pairs = zip(edited.passages, redactor.finish(), strict=True)
    passages = tuple(old if new.text == old.text else new for old, new in pairs)
    return replace(edited, passages=passages)
