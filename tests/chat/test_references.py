"""The reference checkpoints give upstream's tokens, through HTTP, on each engine."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from tests.support import jobs, reference
from tests.support.chats import content, deltas, one_engine, reply_bytes, spoken, wav, written
from tests.support.needs import reference_cases, references
from voxfleet_shared.text import token_bytes

DEFAULT_INSTRUCTION = "请将音频"
_CLIP = re.compile(r"(<\|audio\|>|<\|audio_bos\|><\|AUDIO\|><\|audio_eos\|>\n?)")


def as_sent(messages, clips):
    """A case's messages, with each mark for a clip made a part."""
    remaining = iter(clips)

    def parts(value):
        if isinstance(value, list):
            return [written(p["text"]) if "text" in p else spoken(next(remaining)) for p in value]
        pieces = filter(None, _CLIP.split(value))
        return [spoken(next(remaining)) if _CLIP.fullmatch(p) else written(p) for p in pieces]

    return [message | {"content": parts(message["content"])} for message in messages]


def spelt(family, ids):
    tokenizer = Tokenizer.from_file(str(references(family) / "checkpoint" / "tokenizer.json"))
    special = tokenizer.get_added_tokens_decoder()
    return [b"" if n in special else token_bytes(tokenizer.id_to_token(n)) for n in ids]


def clips_named(family, names):
    cases = {case["name"]: case for case in reference.cases(family)["cases"]}
    return [reference.samples(family, cases[name]["audio"]) for name in names]


def assert_matches(family, reply, case):
    assert content(reply) == case["output_text"]
    assert reply_bytes(reply) == spelt(family, case["output_ids"][:-1])
    assert reply.choices[0].finish_reason == "stop"


@pytest.mark.parametrize("case", reference_cases("ultravox"))
def test_ultravox(llm_fleet, case):
    references("ultravox")
    messages = as_sent(case["messages"], [reference.samples("ultravox", a) for a in case["audios"]])
    effort = "low" if case["enable_thinking"] else "none"
    reply = llm_fleet.chat("ultravox", *messages, logprobs=True, reasoning_effort=effort)
    if case["enable_thinking"]:
        thought = reply.choices[0].message.reasoning_content
        assert f"<think>\n{thought}</think>\n\n{content(reply)}" == case["output_text"]
    else:
        assert_matches("ultravox", reply, case)
    usage = reply.usage
    assert usage.prompt_tokens == len(case["prompt_ids"])
    assert usage.completion_tokens == len(case["output_ids"])
    audio_tokens = sum(audio["audio_tokens"] for audio in case["audios"])
    assert usage.prompt_tokens_details.audio_tokens == audio_tokens


@pytest.mark.parametrize("case", reference_cases("funaudiochat", "chats"))
def test_fun_audio_chat(llm_fleet, case):
    references("funaudiochat")
    messages = as_sent(case["messages"], clips_named("funaudiochat", case["audios"]))
    reply = llm_fleet.chat("funaudiochat", *messages, logprobs=True, top_logprobs=5)
    assert_matches("funaudiochat", reply, case)
    if case["name"] == "no_system":  # It is sent for the caller, which makes this another case.
        [case] = [
            each for each in reference.cases("funaudiochat")["chats"] if each["name"] == "sky"
        ]
    if case["name"] != "content_parts":  # That is the template's other way of writing a clip.
        assert reply.usage.prompt_tokens == len(case["prompt_ids"])
        logits = torch.tensor(reference.expected("funaudiochat")[case["first_logits"]])
        likeliest = [each.logprob for each in reply.choices[0].logprobs.content[0].top_logprobs]
        assert likeliest == pytest.approx(logits.log_softmax(-1).topk(5).values.tolist(), abs=1e-3)


def test_the_same_prompt_with_other_audio_gets_its_own_answer_in_a_crowd(llm_fleet):
    references("funaudiochat")
    found = reference.cases("funaudiochat")
    cases = [c for c in found["cases"] if c.get("trained") or c["name"] in found["swap"]["cases"]]

    def ask(case):
        clips = clips_named("funaudiochat", [case["name"]])
        stream = llm_fleet.chat(
            "funaudiochat", *as_sent(found["chats"][0]["messages"], clips), stream=True
        )
        return "".join(deltas(stream))

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, cases * 2)) == [case["output_text"] for case in cases * 2]


def moss_request(case):
    instruction, _, hotwords = case["instruction"].partition("热词提示：")
    return {
        "file": ("clip.wav", wav(reference.samples("moss", case["audio"]))),
        "model": "moss",
        "prompt": "" if instruction.startswith(DEFAULT_INSTRUCTION) else instruction,
        "keywords": hotwords.split(", "),
    }


@pytest.mark.parametrize("case", reference_cases("moss"))
def test_moss(llm_fleet, case):
    references("moss")
    result = llm_fleet.transcribe(**moss_request(case), response_format="verbose_json")
    assert [token for each in result.segments for token in each.tokens] == case["output_ids"][:-1]
    assert result.text == " ".join(segment["text"] for segment in case["segments"])
    found = [
        {"start": s.start, "end": s.end, "speaker": s.speaker, "text": s.text.strip()}
        for s in result.segments
    ]
    assert found == case["segments"]


def test_moss_streams_its_speakers(llm_fleet):
    references("moss")
    [case] = [each for each in reference.cases("moss")["cases"] if each["name"] == "meeting"]
    request = moss_request(case) | {
        "model": "gpt-4o-transcribe-diarize",
        "chunking_strategy": "auto",
    }
    whole = llm_fleet.transcribe(**request, response_format="diarized_json")
    *events, done = llm_fleet.transcribe(**request, response_format="diarized_json", stream=True)
    for segments in (whole.segments, events[1::2]):
        fields = {"start", "end", "speaker", "text"}
        assert [each.model_dump(include=fields) for each in segments] == case["segments"]
    assert [each.segment_id for each in events[::2]] == [each.id for each in whole.segments]
    assert "".join(each.delta for each in events[::2]) == done.text == whole.text


@one_engine
def test_moss_as_a_job_keeps_its_speakers(llm_fleet):
    references("moss")
    [case] = [each for each in reference.cases("moss")["cases"] if each["name"] == "meeting"]
    job = llm_fleet.transcribe(**moss_request(case), extra_body={"background": True})
    segments = jobs.result(llm_fleet, job.id, response_format="diarized_json").json()["segments"]
    fields = "start", "end", "speaker", "text"
    assert [{name: each[name] for name in fields} for each in segments] == case["segments"]


@one_engine
def test_moss_writes_subtitles_and_says_what_it_cannot_honour(llm_fleet):
    references("moss")
    request = moss_request(reference.cases("moss")["cases"][0])
    assert "00:00:00,480 --> 00:00:01,680\nS01: Good morning everyone.\n" in llm_fleet.transcribe(
        **request, response_format="srt"
    )
    raw = llm_fleet.sdk.audio.transcriptions.with_raw_response.create(
        **request, language="en", response_format="verbose_json", timestamp_granularities=["word"]
    )
    assert raw.headers["x-voxfleet-warnings"] == "language_ignored, words_estimated"
    assert [word.word for word in raw.parse().words[:3]] == ["Good", "morning", "everyone."]


@pytest.mark.parametrize(
    ("family", "file", "text"),
    [
        ("ultravox", "audio/sky.flac", "What colour is the sky?"),
        ("funaudiochat", "clips/hello.flac", "How do you say hello in Chinese?"),
    ],
)
def test_a_chat_model_transcribes(llm_fleet, family, file, text):
    assert llm_fleet.transcribe(references(family) / file, family).text == text


@one_engine
@pytest.mark.parametrize("case", reference_cases("dots", "prompts"))
def test_dots_hands_its_rows_to_a_decoder_of_the_same_width(llm_fleet, checkpoints, case):
    references("dots")
    decoder = AutoModelForCausalLM.from_pretrained(checkpoints["stand-in"])
    ids, token_ids = torch.tensor(case["prompt_ids"]), reference.cases("dots")["token_ids"]
    rows = torch.cat([torch.tensor(reference.expected("dots")[name]) for name in case["audios"]])
    inputs = decoder.get_input_embeddings()(ids).detach()
    inputs[ids == token_ids["<|audio_comp_pad|>"]] = rows
    expected = decoder(inputs_embeds=inputs[None]).logits[0, -1].log_softmax(-1).topk(5).values

    messages = as_sent(case["messages"], clips_named("dots", case["audios"]))
    options = {"max_tokens": 1, "logprobs": True, "top_logprobs": 5}
    reply = llm_fleet.chat(
        "dots", *messages, **options, extra_body={"enable_thinking": case["enable_thinking"]}
    )
    assert reply.usage.prompt_tokens == len(ids)
    likeliest = [each.logprob for each in reply.choices[0].logprobs.content[0].top_logprobs]
    assert likeliest == pytest.approx(expected.tolist(), abs=1e-3)


@one_engine
def test_a_transcript_that_runs_out_of_tokens_says_so(llm_fleet):
    """The random decoder never stops."""
    result = llm_fleet.transcribe(references("dots") / "clips" / "sky.flac", "dots")
    assert [warning["code"] for warning in result.warnings] == ["cut_off"]
