"""POST /asr and /detect-language, and GET /status, which is Bazarr's connection test."""

import asyncio
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from voxfleet_gateway.api import responses
from voxfleet_gateway.api.asr_webservice.outputs import (
    UNDETERMINED,
    output_response,
    with_numbered_speakers,
)
from voxfleet_gateway.api.bodies import Upload, naming_the_file, nest_fields, read_upload
from voxfleet_gateway.api.openapi import query_parameters, response, transcript_reply, upload_body
from voxfleet_gateway.api.responses import Resources
from voxfleet_gateway.asr import pipeline
from voxfleet_gateway.asr.formats import FormatOptions
from voxfleet_gateway.asr.language_detection import detect_language
from voxfleet_gateway.asr.languages import language_name
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.decoding import AudioSource
from voxfleet_gateway.audio.pcm import RawPcm, is_raw
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas import asr_webservice as wire
from voxfleet_gateway.schemas.errors import ErrorReply
from voxfleet_gateway.schemas.notices import unknown_fields
from voxfleet_gateway.schemas.redaction import refuse_redaction
from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability

router = APIRouter(tags=["whisper-asr-webservice"])

_FILE = "audio_file"
_UrlText = Annotated[str, Field(max_length=20_000)]
"""What fits in a URL, within the limit on headers. Beside the file, a text may be longer."""
_REFUSED = response("The request is refused: in plain text, if its URL is too long", "text/plain")
_REFUSED["model"] = ErrorReply


@router.post(
    "/asr",
    summary="Transcribe or translate a recording, as whisper-asr-webservice does",
    openapi_extra=query_parameters(wire.AsrQuery, initial_prompt=_UrlText, hotwords=_UrlText)
    | upload_body(file=_FILE),
    response_model=wire.AsrTranscript,
    responses={200: transcript_reply("The transcript"), 400: _REFUSED},
)
async def create_asr_transcript(request: Request, resources: Resources) -> Response:
    backend: Backend = request.state.backend
    upload, fields = await _read(request, resources)
    query, others = wire.AsrQuery.parse_known(fields)
    to_decode = MB * ("known_speaker_references" in others)
    form, notices = await offload(to_decode, lambda: query.to_form(others))

    async def respond() -> Response:
        asked = await TranscriptionRequest.resolve(backend.catalog, form)
        asked = replace(asked, notices=(*asked.notices, *notices))
        source = await _open(backend, upload, query.encode)
        transcript = await pipeline.transcribe_whole(backend, asked, source)
        names, options = asked.speakers.names if asked.speakers else (), FormatOptions.of(form)
        return await asyncio.to_thread(
            lambda: output_response(
                with_numbered_speakers(transcript, names), query.output, options, upload.filename
            )
        )

    with naming_the_file(_FILE):
        return await responses.while_connected(request, respond())


@router.post(
    "/detect-language",
    summary="Identify a recording's language, as whisper-asr-webservice does",
    openapi_extra=query_parameters(wire.RecordingQuery) | upload_body(file=_FILE),
    response_model=wire.DetectedLanguage,
    responses={200: response("The language of the first speech", warns=True), 400: _REFUSED},
)
async def detect_recording_language(request: Request, resources: Resources) -> Response:
    backend: Backend = request.state.backend
    upload, fields = await _read(request, resources)
    query, others = wire.RecordingQuery.parse_known(fields)
    refuse_redaction(others)

    async def respond() -> Response:
        model = await backend.catalog.resolve(query.model, Capability.TRANSCRIPTION)
        source = await _open(backend, upload, query.encode)
        code, confidence = await detect_language(backend, model, source) or (UNDETERMINED, 0)
        reply: wire.DetectedLanguage = {
            "detected_language": language_name(code),
            "language_code": code,
            "confidence": round(confidence, 4),
        }
        return responses.json_response(reply, unknown_fields(list(others)))

    with naming_the_file(_FILE):
        return await responses.while_connected(request, respond())


@router.get("/status", summary="Give the server's version, for Bazarr's connection test")
async def retrieve_status(request: Request) -> wire.ServerStatus:
    return {"version": f"voxfleet {request.app.version}"}


async def _read(request: Request, resources: Resources) -> tuple[Upload, dict[str, Any]]:
    """The options belong in the query, but one that is sent beside the file counts too."""
    upload = await read_upload(request, resources, _FILE)
    query = nest_fields(request.query_params.multi_items())
    if "redact" in query and upload.fields.get("redact", query["redact"]) != query["redact"]:
        message = "Send redact in the query or beside the file, not both."
        raise InvalidRequestError(message, param="redact")
    return upload, upload.fields | query


async def _open(backend: Backend, upload: Upload, is_encoded: bool) -> AudioSource:
    if not is_encoded and await asyncio.to_thread(is_raw, upload.file):
        return RawPcm(upload.file, backend.settings.max_audio_s)
    return await pipeline.open_recording(backend, upload.file, upload.filename)
