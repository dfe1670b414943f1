"""Every route's description, by the name of its function."""

from typing import Any

from voxfleet_gateway.api.openai.audio.consents import ConsentForm, ConsentName, ConsentPage
from voxfleet_gateway.api.openai.audio.embeddings import EmbeddingForm
from voxfleet_gateway.api.openai.audio.transcriptions import Mode
from voxfleet_gateway.api.openai.audio.voices import VoiceForm
from voxfleet_gateway.api.openai.job_results import TRANSCRIPT_OPTIONS, TranscriptQuery
from voxfleet_gateway.api.openai.jobs import JobPage, Renaming
from voxfleet_gateway.api.openai.realtime.client_secrets import SecretFields
from voxfleet_gateway.api.openapi.parts import (
    Operation,
    as_events,
    as_files,
    as_json,
    header,
    json_body,
    query,
    reply,
    upload,
)
from voxfleet_gateway.api.openapi.replies import chat, fleet, jobs, speech, transcripts
from voxfleet_gateway.api.openapi.replies.errors import Failure
from voxfleet_gateway.api.openapi.schemas import Json, Schemas
from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.schemas.chat import ChatFields
from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.schemas.transcription import (
    TranscriptFormat,
    TranscriptionForm,
    TranslationForm,
)
from voxfleet_gateway.session.options import Options

_SOUND = as_files(*(format.media_type for format in AudioFormat))
_TEXT = as_files("text/plain", "text/vtt")
_WARNINGS = {"x-voxfleet-warnings": header("The codes of any warnings, with commas between them.")}
_IDEMPOTENCY_KEY = {"name": "Idempotency-Key", "in": "header"} | header(
    "With `background`: a repeat of the request finds the job that the first one made."
)


def operations(schemas: Schemas) -> dict[str, Operation]:
    groups = (_hearing, _speaking, _voices, _conversing, _jobs, _fleet)
    return {name: each for group in groups for name, each in group(schemas).items()}


def _hearing(s: Schemas) -> dict[str, Operation]:
    whole = as_json(s, transcripts.AnyTranscript) | _TEXT
    events = as_events(s, transcripts.TranscriptEvent | Failure)
    transcription = upload(s, TranscriptionForm, Mode, instead="embedding_id")
    embedding = upload(s, EmbeddingForm, instead="embeddings")
    return {
        "create_transcription": _or_job(s, "Write down a recording", transcription, whole | events),
        "create_translation": _or_job(
            s, "Write down a recording in English", upload(s, TranslationForm, Mode), whole
        ),
        "create_embedding": _plain(
            s, "Encode a clip, or store its embeddings", chat.Embedding, embedding
        ),
        "download_embedding": Operation(
            "Download an embedding",
            {200: reply("safetensors, with `embeddings`", as_files("application/octet-stream"))},
        ),
    }


def _speaking(s: Schemas) -> dict[str, Operation]:
    sound = _SOUND | as_events(s, speech.SpeechEvent | Failure)
    return {
        "create_speech": _or_job(s, "Speak a text", json_body(s.of(SpeechFields)), sound),
        "list_speech_models": _plain(s, "List the models that speak", speech.SpeechModels),
    }


def _voices(s: Schemas) -> dict[str, Operation]:
    voice = upload(s, VoiceForm, file="audio_sample")
    consent = upload(s, ConsentForm, file="recording")
    page, name = query(s.fields_of(ConsentPage)["properties"]), json_body(s.of(ConsentName))
    return {
        "create_voice": _plain(s, "Make a voice from a sample", speech.CustomVoice, voice),
        "list_voices": _plain(s, "List the voices", speech.Voices),
        "delete_voice": _plain(s, "Delete a custom voice", jobs.Deleted),
        "create_consent": _plain(s, "Record a speaker's consent", speech.Consent, consent),
        "list_consents": _plain(s, "List the consents", speech.Consents, parameters=page),
        "retrieve_consent": _plain(s, "Show a consent", speech.Consent),
        "rename_consent": _plain(s, "Rename a consent", speech.Consent, name),
        "delete_consent": _plain(s, "Delete a consent", jobs.Deleted),
    }


def _conversing(s: Schemas) -> dict[str, Operation]:
    chunks = as_events(s, chat.ChatChunk | Failure, last="[DONE]")
    secret = s.fields_of(SecretFields)
    secret["properties"]["session"] = s.of(Options)
    return {
        "create_chat_completion": Operation(
            "Answer a chat of text and audio",
            {200: reply("The answer", as_json(s, chat.ChatCompletion), chunks, headers=_WARNINGS)},
            json_body(s.of(ChatFields)),
        ),
        "create_client_secret": _plain(
            s, "Make a short-lived key for a call", chat.ClientSecret, json_body(secret, False)
        ),
    }


def _jobs(s: Schemas) -> dict[str, Operation]:
    page = query(s.fields_of(JobPage)["properties"])
    result = as_json(s, transcripts.AnyTranscript) | _TEXT | _SOUND
    return {
        "list_jobs": _plain(s, "List the jobs, the newest first", jobs.Jobs, parameters=page),
        "retrieve_job": _plain(s, "Show a job", jobs.Job),
        "name_speakers": _plain(s, "Name a job's speakers", jobs.Job, json_body(s.of(Renaming))),
        "cancel_job": _plain(s, "Cancel a job, unless it has ended", jobs.Job),
        "delete_job": _plain(s, "Cancel a job, or delete one that ended", jobs.Job | jobs.Deleted),
        "retrieve_result": Operation(
            "Download a job's result",
            {
                200: reply("The transcript or the speech", result, headers=_WARNINGS),
                206: reply("The part of the speech that a Range header asked for", _SOUND),
            },
            parameters=query(_result_options(s)),
        ),
    }


def _result_options(s: Schemas) -> Json:
    """Those that the job was submitted with take the place of defaults."""
    form = s.fields_of(TranscriptionForm)["properties"]
    options: Json = s.fields_of(TranscriptQuery)["properties"]
    options |= {name: form[name] | {"default": None} for name in TRANSCRIPT_OPTIONS}
    return options | {"response_format": s.of(TranscriptFormat | AudioFormat)}


def _fleet(s: Schemas) -> dict[str, Operation]:
    status = as_json(s, fleet.Probe)
    return {
        "list_models": _plain(s, "List the models, then their aliases", fleet.Models),
        "retrieve_model": _plain(s, "Show a model", fleet.Model),
        "describe_fleet": _plain(s, "Show the workers and their queues", fleet.Fleet),
        "health": Operation("Whether the process runs", {200: reply("It does", status)}),
        "readiness": Operation(
            "Whether it should be sent requests",
            {200: reply("It should", status), 503: reply("It should not", status)},
        ),
        "metrics": Operation("Metrics", {200: reply("For Prometheus", as_files("text/plain"))}),
    }


def _plain(
    s: Schemas,
    summary: str,
    answer: Any,
    body: Json | None = None,
    parameters: list[Json] | None = None,
) -> Operation:
    return Operation(summary, {200: reply("Done", as_json(s, answer))}, body, parameters or [])


def _or_job(s: Schemas, summary: str, body: Json, result: Json) -> Operation:
    place = {"location": header("Where to follow the job.")}
    replies = {
        200: reply("The result", result, headers=_WARNINGS),
        202: reply("With `background`, a job", as_json(s, jobs.Job), headers=place),
    }
    return Operation(summary, replies, body, [_IDEMPOTENCY_KEY])
