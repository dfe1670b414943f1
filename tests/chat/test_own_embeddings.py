"""Embeddings that a client uploads, and transcription of an embedding's id."""

import io
import json

import numpy as np
import openai
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from tests.support import jobs, reference
from tests.support.audio import speak
from tests.support.chats import content, one_engine, wav
from tests.support.fleets import compact_fleet
from tests.support.needs import references
from tests.support.processes import Gateway, wait_until
from voxfleet_gateway.asr.chunking import split_embeddings
from voxfleet_gateway.asr.pipeline import validate_request
from voxfleet_gateway.asr.request import NO_HINTS, TranscriptionRequest
from voxfleet_gateway.audio.embeddings import Embeddings, EmbeddingsFile
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import ModelCard

ROUTE, TRANSCRIPTIONS = "/v1/audio/embeddings", "/v1/audio/transcriptions"
FUN, QUESTION, ANSWER = "funaudiochat", "What is two plus three?", "Two plus three is five."
NAMED = {"family": "a", "source": "a", "weights": "a", "roles": (), "capabilities": ()}
CARD = ModelCard(**NAMED, width=4, tokens_per_second=6.25, context=32_768)


def saved(rows, name="embeddings", **others):
    return safetensors.numpy.save({name: rows, **others}, {"made": "here"})


def ones(*shape, last=1, dtype=np.float32):
    rows = np.ones(shape, dtype)
    rows.reshape(-1)[-1:] = last
    return rows


def with_header(data=b"", **tensor):
    header = json.dumps({"embeddings": tensor}).encode()
    return len(header).to_bytes(8, "little") + header + data


def expected_rows(family, name):
    references(family)
    return reference.expected(family)[name]


def send(fleet, model, file, field="embeddings"):
    return fleet.http.post(ROUTE, data={"model": model}, files={field: file})


def stored(fleet, model, file, field="embeddings"):
    return send(fleet, model, file, field).raise_for_status().json()["id"]


def ask(fleet, model, name, **options):
    return fleet.chat(model, [{"type": "audio_embedding", "id": name}], **options)


def transcribe(fleet, model, name, **fields):
    return fleet.http.post(TRANSCRIPTIONS, data={"model": model, "embedding_id": name, **fields})


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_file_is_read_exactly_in_each_dtype(dtype):
    rows = (100 * torch.randn(7, 4)).to(dtype)
    file = io.BytesIO(safetensors.torch.save({"embeddings": rows}))
    found = EmbeddingsFile.open(file, CARD).read()
    np.testing.assert_array_equal(found, rows.float().numpy(), strict=True)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (saved(ones(2, 5)), "width of 5, but the model takes 4"),
        (saved(ones(11_281, 4)), "too many rows: 11281, where the model takes up to 11280"),
        (saved(ones(2, 4, dtype=np.float64)), "dtype 'F64'"),
        (saved(ones(2, 4, dtype=np.int32)), "dtype 'I32'"),
        (saved(ones(4)), r"shape \[rows, 4\], not \[4\]"),
        (saved(ones(1, 2, 4)), r"not \[1, 2, 4\]"),
        (saved(ones(0, 4)), r"not \[0, 4\]"),
        (saved(ones(2, 4), "rows"), r"named 'embeddings', not \['rows'\]"),
        (saved(ones(2, 4), more=ones(1)), "one tensor"),
        (saved(ones(2, 4))[:-1], "damaged.*32 bytes, but 31"),
        (saved(ones(2, 4)) + b"\0", "damaged.*32 bytes, but 33"),
        (saved(ones(2, 4))[:20], "damaged"),
        (with_header(bytes(16), dtype="F32", shape=[1, 4], data_offsets=[4, 20]), "data_offsets"),
        (with_header(dtype="F32", shape=[-1, 4], data_offsets=[0, 0]), "damaged"),
        (with_header(dtype="F32", shape=[10**30, 4], data_offsets=[0, 0]), "too many rows"),
        (b"RIFF\0\0\0\0WAVE", "not safetensors"),
        (b"", "not safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_refused_from_its_header(file, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        EmbeddingsFile.open(io.BytesIO(file), CARD)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1e30])
def test_a_value_that_a_decoder_cannot_take_is_refused(dtype, value):
    rows = torch.tensor(ones(3, 4, last=value)).to(dtype)
    file = EmbeddingsFile.open(io.BytesIO(safetensors.torch.save({"embeddings": rows})), CARD)
    with pytest.raises(
        InvalidRequestError, match="limit is 65504" if rows.isfinite().all() else "not finite"
    ):
        file.read()


def test_the_rows_of_the_longest_clip_are_taken_if_the_context_has_room():
    """Ultravox rounds 187.5 up in each of its sixty windows."""
    file = io.BytesIO(saved(ones(60 * 188, 4)))
    assert EmbeddingsFile.open(file, CARD).shape == (11_280, 4)
    with pytest.raises(InvalidRequestError, match="up to 2048"):
        EmbeddingsFile.open(file, CARD.model_copy(update={"context": 2048}))


@pytest.mark.parametrize(("length", "sizes"), [(1, [1]), (188, [188]), (377, [125, 126, 126])])
def test_windows_hold_every_row_once(length, sizes):
    rows = np.arange(length, dtype=np.float32)[:, None]
    windows = list(split_embeddings(Embeddings("a", rows, 6.25), 30))
    assert [len(each.embeddings.rows) for each in windows] == sizes
    assert len({each.embeddings.name for each in windows}) == len(sizes)
    np.testing.assert_array_equal(np.concatenate([each.embeddings.rows for each in windows]), rows)
    assert windows[-1].end_seconds == pytest.approx(length / 6.25, abs=0.02)


@pytest.mark.parametrize(
    ("family", "clip", "text"),
    [
        ("ultravox", "audio/sky.flac", "What colour is the sky?"),
        (FUN, "clips/sum.flac", QUESTION),
    ],
)
def test_what_is_downloaded_gives_the_same_reply_when_it_is_sent_back(
    llm_fleet, family, clip, text
):
    of_audio = stored(llm_fleet, family, (references(family) / clip).read_bytes(), "file")
    file = llm_fleet.http.get(f"{ROUTE}/{of_audio}").content
    made = send(llm_fleet, family, file).json()
    assert (made["tokens"], made["dim"]) == safetensors.numpy.load(file)["embeddings"].shape
    assert llm_fleet.http.get(f"{ROUTE}/{made['id']}").content == file
    first, second = (ask(llm_fleet, family, name, logprobs=True) for name in (of_audio, made["id"]))
    assert (content(first), first.usage) == (content(second), second.usage)
    odds = [[it.logprob for it in each.choices[0].logprobs.content] for each in (first, second)]
    assert odds[0] == pytest.approx(odds[1], abs=1e-4)
    for name in (of_audio, made["id"]):
        assert transcribe(llm_fleet, family, name).json()["text"] == text


@one_engine
def test_each_kind_of_body_format_and_job_takes_an_id(llm_fleet):
    rows = torch.tensor(expected_rows(FUN, "sum")).bfloat16()
    own = stored(llm_fleet, FUN, safetensors.torch.save({"embeddings": rows}))
    of_audio = stored(llm_fleet, FUN, (references(FUN) / "clips/sum.flac").read_bytes(), "file")
    for name in (own, of_audio):
        fields = {"model": FUN, "embedding_id": name}
        parts = {field: (None, value) for field, value in fields.items()}
        for body in ({"json": fields}, {"files": parts}):
            assert llm_fleet.http.post(TRANSCRIPTIONS, **body).json()["text"] == QUESTION
        assert QUESTION in transcribe(llm_fleet, FUN, name, response_format="srt").text
        last = transcribe(llm_fleet, FUN, name, stream="true").text.split("data: ")
        [done] = [json.loads(each) for each in last if "text.done" in each]
        assert done["text"] == QUESTION
        job = jobs.accepted(transcribe(llm_fleet, FUN, name, background="true"))
        result = jobs.result(llm_fleet, job, response_format="verbose_json").json()
        assert (result["text"], result["duration"]) == (QUESTION, pytest.approx(1.8, abs=0.02))


@one_engine
def test_moss_labels_speakers_from_rows_alone(llm_fleet):
    references("moss")
    [case] = [each for each in reference.cases("moss")["cases"] if each["name"] == "meeting"]
    name = stored(llm_fleet, "moss", saved(expected_rows("moss", case["embeddings"])))
    segments = transcribe(llm_fleet, "moss", name, response_format="diarized_json").json()[
        "segments"
    ]
    fields = "start", "end", "speaker", "text"
    assert [{field: each[field] for field in fields} for each in segments] == case["segments"]
    for hint in ({"num_speakers": 2}, {"channels": "separate"}):
        assert "speakers needs audio" in refusal(transcribe(llm_fleet, "moss", name, **hint))


@one_engine
def test_rows_beyond_a_window_are_cut_with_a_warning(llm_fleet):
    name = stored(llm_fleet, FUN, saved(np.tile(expected_rows(FUN, "sum"), (20, 1))))
    result = transcribe(llm_fleet, FUN, name, response_format="verbose_json").json()
    assert "embeddings_split" in [each["code"] for each in result["warnings"]]
    times = [time for each in result["segments"] for time in (each["start"], each["end"])]
    assert times == pytest.approx([0, 18, 18, 36], abs=0.02)


@one_engine
def test_what_cannot_be_done_with_embeddings_is_refused_with_its_cause(llm_fleet):
    file, sound = saved(expected_rows(FUN, "sum")), wav(speak())
    name, of_whisper = stored(llm_fleet, FUN, file), stored(llm_fleet, "asr", sound, "file")
    fields, vad = {"model": FUN, "embedding_id": name}, {"chunking_strategy[type]": "server_vad"}
    both = {"file": sound, "embeddings": file}
    refused = [
        (send(llm_fleet, FUN, saved(ones(2, 3))), "width of 3"),
        (send(llm_fleet, FUN, saved(ones(2, 64, last=np.nan))), "not finite"),
        (send(llm_fleet, FUN, saved(ones(1501, 64))), "too many rows"),
        (send(llm_fleet, "asr", saved(ones(2, 384))), "not an LLM"),
        (send(llm_fleet, "smol", file), "cannot do embedding"),
        (send(llm_fleet, FUN, (None, "text")), "'embeddings': a multipart file"),
        (
            llm_fleet.http.post(ROUTE, data={"model": FUN}, files=both),
            "file or embeddings, not both",
        ),
        (llm_fleet.http.post(TRANSCRIPTIONS, data=fields, files={"file": sound}), "not both"),
        (
            llm_fleet.http.post(
                TRANSCRIPTIONS, data={"embedding_id[]": name}, files={"file": sound}
            ),
            "not both",
        ),
        (
            llm_fleet.http.post(TRANSCRIPTIONS, json=fields | {"input_audio": {"data": "AAAA"}}),
            "not both",
        ),
        (
            llm_fleet.http.post("/v1/audio/translations", data=fields),
            "translation takes no embedding_id",
        ),
        (transcribe(llm_fleet, "asr", of_whisper), "not an LLM"),
        (transcribe(llm_fleet, "ultravox", name), f"belongs to the model '{FUN}'"),
        (transcribe(llm_fleet, FUN, name, diarize="true"), "cannot do diarization"),
        (transcribe(llm_fleet, FUN, name, **vad), "Voice detection needs audio"),
        (transcribe(llm_fleet, FUN, name, **vad, stream="true"), "Voice detection needs audio"),
        (transcribe(llm_fleet, FUN, name, **vad, background="true"), "Voice detection needs audio"),
        (transcribe(llm_fleet, FUN, "e" * 257), "at most 256 characters"),
        (transcribe(llm_fleet, FUN, name, keywords=["a"] * 2000), "2,000 fields"),
    ]
    for response, cause in refused:
        assert cause in refusal(response)
    assert "4 MB" in refusal(transcribe(llm_fleet, FUN, name, prompt="a" * (5 << 20)), 413)
    assert "never existed" in refusal(transcribe(llm_fleet, FUN, "emb_" + "0" * 32), 404)


async def test_a_speaker_model_is_no_use_without_audio():
    request = TranscriptionRequest(ServedModel("a", CARD), speakers=NO_HINTS)
    with pytest.raises(InvalidRequestError, match="Diarization with this model needs audio"):
        await validate_request(None, request, Embeddings("a", ones(1, 4), 6.25))


@pytest.mark.survival
def test_they_are_a_keys_own_outlive_restarts_and_need_no_encoder(tmp_path):
    file = saved(expected_rows(FUN, "sum"))
    config = {
        "models": {FUN: {"source": str(references(FUN) / "checkpoint"), "dtype": "float32"}},
        "keys": {"default": {"key": "unused"}, "ben": {"key": "ben's-key", "max_storage_mb": 1}},
    }
    folder, sound = tmp_path / "data" / "embeddings", references(FUN) / "clips/sum.flac"
    with compact_fleet(tmp_path, config) as fleet:
        name, of_audio = stored(fleet, FUN, file), stored(fleet, FUN, sound.read_bytes(), "file")
        assert content(ask(fleet, FUN, name)) == ANSWER
        fleet.processes.pop("gateway").close()
        fleet.redis.kill()
        fleet.redis.start()

        # As the first release wrote one; and one that was sent for another checkpoint.
        old, stale, head = "emb_" + "1" * 32, "emb_" + "2" * 32, {"format": "1", "model": FUN}
        samples = reference.samples(FUN, {"clip": "clips/sum.flac", "samples": 28_555})
        safetensors.numpy.save_file({"samples": samples}, folder / f"{old}.safetensors", head)
        rows, path = safetensors.numpy.load(file), folder / f"{stale}.safetensors"
        safetensors.numpy.save_file(rows, path, head | {"weights": "others"})
        (waiting := tmp_path / "data" / "jobs" / ("job_" + "3" * 32)).mkdir(parents=True)
        header = {"format": 1, "kind": "transcription", "created_at": 1, "model": FUN, "name": ""}
        request = {"fields": {"model": FUN, "embedding_id": stale}}
        (waiting / "request.json").write_text(json.dumps(request))
        with (waiting / "input").open("wb") as kept:
            np.save(kept, rows["embeddings"])
            header |= {"embedded_for": "others", "input_bytes": kept.tell()}
        (waiting / "job.json").write_text(json.dumps(header))
        fleet.start_gateway()
        assert jobs.ended(fleet, waiting.name)["error"]["code"] == "embedding_model_mismatch"
        assert content(ask(fleet, FUN, old)) == ANSWER
        assert transcribe(fleet, FUN, old).json()["text"] == QUESTION
        assert "other weights" in refusal(transcribe(fleet, FUN, stale))

        fleet.processes.pop("encoder-0").close()
        wait_until(lambda: not fleet.workers("encoder"))
        for each in (name, stored(fleet, FUN, file)):
            assert content(ask(fleet, FUN, each)) == ANSWER
            assert transcribe(fleet, FUN, each).json()["text"] == QUESTION
            assert fleet.http.get(f"{ROUTE}/{each}").is_success
        with pytest.raises(openai.InternalServerError, match="No encoder"):
            ask(fleet, FUN, of_audio)

        def submit():
            fields = {"model": FUN, "embedding_id": name, "background": True}
            return fleet.http.post(TRANSCRIPTIONS, json=fields, headers={"idempotency-key": "a"})

        job = jobs.accepted(submit())
        (folder / f"{name}.safetensors").unlink()
        assert jobs.accepted(submit()) == job
        assert jobs.result(fleet, job).json()["text"] == QUESTION

        ben = Gateway(fleet.url, "ben's-key")
        with ben.http:
            assert transcribe(ben, FUN, of_audio).status_code == 404
            assert ben.http.get(f"{ROUTE}/{each}").status_code == 404
            replies = [send(ben, FUN, saved(ones(1500, 64))) for _ in range(3)]
            assert [reply.is_success for reply in replies] == [True, True, False]
            assert "max_storage_mb" in replies[-1].text
