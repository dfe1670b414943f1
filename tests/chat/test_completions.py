import json
import time

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.audio import speak
from tests.support.chat_models import NO_TAGS, byte_tokenizer, choosing
from tests.support.chats import content, deltas, one_engine, reply_bytes, spoken
from tests.support.processes import wait_until
from voxfleet_shared.text import token_bytes

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def test_a_random_qwen2_gives_the_tokens_of_transformers(llm_fleet, checkpoints):
    tokenizer = byte_tokenizer()
    prompt = tokenizer.encode("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n").ids
    made = AutoModelForCausalLM.from_pretrained(checkpoints["random"]).generate(
        torch.tensor([prompt]), max_new_tokens=60, suppress_tokens=list(range(256, 320))
    )[0, len(prompt) :]
    reply = llm_fleet.chat("random", "Hello", max_tokens=60, logprobs=True, logit_bias=NO_TAGS)
    assert reply_bytes(reply) == [token_bytes(tokenizer.id_to_token(n)) for n in made.tolist()]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 60)
    assert reply.choices[0].finish_reason == "length"


def test_smollm2_holds_a_conversation(llm_fleet):
    first = "What is the capital of France?"
    reply = llm_fleet.chat("smol", first, max_tokens=12)
    assert "Paris" in content(reply)
    answer = reply.choices[0].message.model_dump()
    assert "Berlin" in content(
        llm_fleet.chat("smol", first, answer, "And of Germany?", max_tokens=12)
    )


def test_a_stream_says_the_same_and_ends_with_its_usage(llm_fleet):
    options = {"max_tokens": 200, "logit_bias": NO_TAGS}
    whole = llm_fleet.chat("random", "Hi", **options)
    chunks = list(
        llm_fleet.chat(
            "random", "Hi", stream=True, stream_options={"include_usage": True}, **options
        )
    )
    assert "".join(deltas(chunks)) == content(whole)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [c.choices[0].finish_reason for c in chunks[:-1]] == [None] * (len(chunks) - 2) + [
        "length"
    ]
    assert chunks[-1].usage == whole.usage
    assert len({chunk.id for chunk in chunks}) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_ends_the_reply_and_is_left_out(llm_fleet, stream):
    question = "What is the capital of France?"
    before = content(llm_fleet.chat("smol", question, max_tokens=12)).partition("of Fra")[0]
    reply = llm_fleet.chat("smol", question, stop=["never", "of Fra"], stream=stream)
    assert ("".join(deltas(reply)) if stream else content(reply)) == before


def test_a_seed_repeats_a_sampled_reply(llm_fleet):
    def sampled(**options):
        return content(
            llm_fleet.chat(
                "random", "Hi", temperature=1.5, max_tokens=30, logit_bias=NO_TAGS, **options
            )
        )

    greedy = content(llm_fleet.chat("random", "Hi", max_tokens=30, logit_bias=NO_TAGS))
    assert sampled(seed=1) == sampled(seed=1) != sampled(seed=2) != greedy
    assert sampled() != sampled()
    assert sampled(top_p=0) == sampled(extra_body={"top_k": 1}) == greedy


def test_a_reply_ends_where_the_context_does(llm_fleet):
    reply = llm_fleet.chat("random", "x" * 990, max_tokens=5000, logit_bias=NO_TAGS)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (1024, "length")


@one_engine
def test_a_tool_is_called_and_its_result_is_taken(llm_fleet):
    options = {"tools": [WEATHER], "logit_bias": choosing("call")}
    reply = llm_fleet.chat("scripted", "Weather?", **options)
    message = reply.choices[0].message
    [call] = message.tool_calls
    assert (message.content, reply.choices[0].finish_reason) == ("Let me look.", "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Paris"},
    )

    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    messages = [{"role": "user", "content": "Weather?"}, message, result]
    with llm_fleet.sdk.chat.completions.stream(
        model="scripted",
        messages=messages,
        temperature=0,
        tools=[WEATHER | {"function": WEATHER["function"] | {"strict": True}}],
        logit_bias=choosing("call"),
    ) as stream:
        again = stream.get_final_completion().choices[0]
    assert again.message.tool_calls[0].function.parsed_arguments == {"city": "Paris"}
    assert again.finish_reason == "tool_calls"


@one_engine
def test_a_named_tool_must_be_called(llm_fleet):
    choice = {"type": "function", "function": {"name": "weather"}}
    message = (
        llm_fleet.chat("scripted", "Hi", tools=[WEATHER], tool_choice=choice).choices[0].message
    )
    assert (message.content, message.tool_calls[0].function.arguments) == (None, '{"city": "Rome"}')


@one_engine
def test_thinking_never_reaches_the_content(llm_fleet):
    chunks = list(llm_fleet.chat("scripted", "Hi", logit_bias=choosing("think"), stream=True))
    assert "".join(deltas(chunks)) == "Forty-two."
    assert "".join(deltas(chunks, "reasoning_content")) == "A hard one.\n"
    assert (
        content(llm_fleet.chat("scripted", "Hi", logit_bias=choosing("think"), max_tokens=2)) == ""
    )


@one_engine
def test_a_text_model_takes_audio_through_a_transcript_that_is_made_once(llm_fleet):
    question = [spoken(speak("What is the capital of France?"))]
    reply = llm_fleet.chat("smol", question, max_tokens=16)
    assert "Paris" in content(reply)
    lookups = llm_fleet.metric("voxfleet_embedding_lookups_total")
    assert content(llm_fleet.chat("smol", question, max_tokens=16)) == content(reply)
    assert llm_fleet.metric("voxfleet_embedding_lookups_total") == lookups


def test_a_client_that_leaves_frees_the_engine(llm_fleet):
    [worker] = [each for each in llm_fleet.workers("decoder") if "smol" in each["models"]]
    process = psutil.Process(worker["pid"])

    def is_idle():
        def used():
            return sum(
                each.cpu_times().user for each in [process, *process.children(recursive=True)]
            )

        before = used()
        time.sleep(0.5)
        return used() - before < 0.1

    with llm_fleet.chat("smol", "Count.", stream=True, logit_bias={"2": -100}) as endless:
        next(chunk for chunk in endless if chunk.choices[0].delta.content)
    wait_until(lambda: not llm_fleet.tasks("running") and is_idle(), 15)
