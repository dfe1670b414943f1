"""POST /v1/audio/transcriptions, /v1/audio/translations and /v1/audio/alignments."""

import asyncio
import itertools
from collections.abc import AsyncIterator

import numpy as np
from fastapi import APIRouter, Request, Response

from voxfleet_gateway.api import responses
from voxfleet_gateway.api.bodies import TextFile, Upload, naming_the_file, read_upload
from voxfleet_gateway.api.fetching import fetch_into, upload_for_url
from voxfleet_gateway.api.openai.jobs import TRANSCRIPT_OPTIONS
from voxfleet_gateway.api.openai.submissions import Submission, cannot_stream, submit
from voxfleet_gateway.api.openapi import JOB_ACCEPTED, transcript_reply, upload_body
from voxfleet_gateway.api.responses import Resources
from voxfleet_gateway.asr import formats, pipeline
from voxfleet_gateway.asr.recognisers import check_takes_embeddings
from voxfleet_gateway.asr.redaction.pipeline import with_hints_redacted
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.decoding import AudioSource, InMemoryAudio, seconds_of
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import clip_from_record, holds_audio, load_embedding_record
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.jobs.records import JobKind
from voxfleet_gateway.jobs.transcription import FORMS
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas import transcription as wire
from voxfleet_gateway.schemas.alignment import AlignmentForm
from voxfleet_gateway.schemas.jobs import RecordingJobFields
from voxfleet_gateway.schemas.transcription import TranscriptionForm, TranslationForm
from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError, TooLargeError
from voxfleet_shared.formats import MAX_SCRIPT_CHARS

router = APIRouter(prefix="/v1/audio", tags=["audio"])

_EMBEDDING_ID, _URL = "embedding_id", "url"
_SCRIPT = TextFile("text", MAX_SCRIPT_CHARS)


@router.post(
    "/transcriptions",
    summary="Transcribe a recording",
    openapi_extra=upload_body(TranscriptionForm, RecordingJobFields, instead=(_EMBEDDING_ID, _URL)),
    response_model=wire.TranscriptReply,
    responses={
        200: transcript_reply("The transcript", events=wire.TranscriptEvent),
        202: JOB_ACCEPTED,
    },
)
async def create_transcription(request: Request, resources: Resources) -> Response:
    return await _respond(request, resources, JobKind.TRANSCRIPTION)


@router.post(
    "/translations",
    summary="Translate a recording into English text",
    openapi_extra=upload_body(TranslationForm, RecordingJobFields, instead=_URL),
    response_model=wire.TranscriptReply,
    responses={200: transcript_reply("The translation"), 202: JOB_ACCEPTED},
)
async def create_translation(request: Request, resources: Resources) -> Response:
    return await _respond(request, resources, JobKind.TRANSLATION)


@router.post(
    "/alignments",
    summary="Time the words of a script against its recording",
    openapi_extra=upload_body(AlignmentForm, RecordingJobFields, instead=_URL),
    response_model=wire.VerboseTranscript,
    responses={200: transcript_reply("The script, with times"), 202: JOB_ACCEPTED},
)
async def create_alignment(request: Request, resources: Resources) -> Response:
    return await _respond(request, resources, JobKind.ALIGNMENT)


async def _respond(request: Request, resources: Resources, kind: JobKind) -> Response:
    backend: Backend = request.state.backend
    script = _SCRIPT if kind is JobKind.ALIGNMENT else None
    upload = await read_upload(request, resources, or_id=(_EMBEDDING_ID, _URL), text_file=script)
    if kind is not JobKind.TRANSCRIPTION and _EMBEDDING_ID in upload.fields:
        message = (
            f"{'An' if script else 'A'} {kind} takes no {_EMBEDDING_ID}: send the audio as 'file'."
        )
        raise InvalidRequestError(message, param=_EMBEDDING_ID, code="unsupported_parameter")
    mode = RecordingJobFields.take_from(upload.fields)
    to_decode = MB * bool(script or "known_speaker_references" in upload.fields)
    form = await offload(to_decode, lambda: FORMS[kind].parse(upload.fields))
    if mode.keep_audio and form.redact:
        message = "keep_audio cannot go with redact: the recording says what the text hides."
        raise InvalidRequestError(message, param="keep_audio")
    if mode.url:
        upload = upload_for_url(request, resources, upload, mode.url)

    async def respond() -> Response:
        if mode.url:
            await fetch_into(request, upload.file, mode.url)
        events = pipeline.transcribe(backend, *await _open_request(request, upload, form))
        resources.push_async_callback(events.aclose)
        if isinstance(form, TranscriptionForm) and form.stream:
            return await responses.event_stream(_stream_events(events, form))
        [transcript] = [event async for event in events if isinstance(event, Transcript)]
        options = formats.FormatOptions.of(form)  # Hours of words take a while to format.
        return await asyncio.to_thread(responses.transcript_response, transcript, options)

    with naming_the_file(_URL if mode.url else upload.field):
        if mode.background:
            return await _submit_job(request, kind, upload, form, mode)
        return await responses.while_connected(request, respond())


async def _submit_job(
    request: Request, kind: JobKind, upload: Upload, form: TranslationForm, mode: RecordingJobFields
) -> Response:
    backend: Backend = request.state.backend
    if isinstance(form, TranscriptionForm) and form.stream:
        raise cannot_stream("stream")
    if mode.keep_audio and form.stored_clip:
        raise InvalidRequestError("keep_audio needs a file or a url.", param="keep_audio")

    async def accept() -> list[ServedModel]:
        if mode.url:  # Here, so that a repeated idempotency key fetches nothing.
            await fetch_into(request, upload.file, mode.url)
        transcription, source = await _open_request(request, upload, form, for_job=True)
        return await pipeline.validate_request(backend, transcription, source)

    given = form.model_dump(include=set(TRANSCRIPT_OPTIONS), exclude_unset=True)
    options = {"response_format": form.response_format, **given}
    options |= {"diarize": True} if form.wants_speakers else {}
    options |= {"timestamp_granularities": ["word"]} if kind is JobKind.ALIGNMENT else {}
    name = form.stored_clip or upload.filename
    fields, redact = upload.fields, tuple(dict.fromkeys(form.redact))
    if redact:
        fields = await asyncio.to_thread(with_hints_redacted, fields, form)
    job = Submission(kind, name, fields, options, mode, upload.file, redact=redact)
    return await submit(request, job, accept)


async def _open_request(
    request: Request, upload: Upload, form: TranslationForm, for_job: bool = False
) -> tuple[TranscriptionRequest, AudioSource | Embeddings]:
    """A job may outlive a stored embedding, so that is copied into the upload's empty file."""
    backend: Backend = request.state.backend
    hold_audio, capability = request.state.hold_audio, form.required_capability
    if not form.stored_clip:
        transcription = await TranscriptionRequest.resolve(backend.catalog, form)
        return transcription, await pipeline.open_recording(backend, upload.file, upload.filename)
    record = await load_embedding_record(backend, form.stored_clip, _EMBEDDING_ID, hold_audio)
    model = await backend.catalog.resolve(form.model, capability, needs_encoder=holds_audio(record))
    check_takes_embeddings(model)
    clip = clip_from_record(record, model, _EMBEDDING_ID)
    if seconds_of(clip) > (max_s := backend.settings.max_audio_s) + 1:
        message = f"The embedding is too long: it may last up to {max_s:g} s (max_audio_s)."
        raise TooLargeError(message, param=_EMBEDDING_ID, code="audio_too_long")
    if for_job:
        values = clip.rows if isinstance(clip, Embeddings) else clip
        hold_audio(values.nbytes)
        await asyncio.to_thread(np.save, upload.file, values)
    source = clip if isinstance(clip, Embeddings) else InMemoryAudio(clip)
    return TranscriptionRequest.from_form(form, model), source


async def _stream_events(
    events: AsyncIterator[pipeline.TranscriptionEvent], form: TranscriptionForm
) -> AsyncIterator[wire.TranscriptEvent]:
    numbers = itertools.count()
    async for event in events:
        if isinstance(event, pipeline.PassageReady):
            passage = event.passage
            delta: wire.TranscriptDelta = {
                "type": "transcript.text.delta",
                "delta": passage.text,
                "progress": event.fraction,
            }
            if form.include:
                delta["logprobs"] = formats.logprob_objects(passage.logprobs)
            if passage.speaker:
                segment = formats.speaker_segment(next(numbers), passage)
                yield delta | {"segment_id": segment["id"]}
                yield segment
            else:
                yield delta
        else:
            result: wire.WithResult = {}
            if "response_format" in form.model_fields_set or form.word_timestamps:
                options = formats.FormatOptions.of(form)
                result["result"] = await asyncio.to_thread(formats.render, event, options)
            yield {"type": "transcript.text.done", **formats.summarise(event), **result}
