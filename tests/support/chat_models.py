"""Tiny Qwen2 chat models over a vocabulary of bytes: one random, and one that follows scripts."""

import itertools
import json

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.support.random_models import random_qwen

TEMPLATE = """\
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Call with <tool_call></tool_call>.<|im_end|>
{% endif %}
{%- for message in messages %}
{%- if message.role == "system" and not loop.first %}{{ raise_exception("late system") }}{% endif %}
<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
<|im_end|>
{% endfor %}<|im_start|>assistant

"""
NO_TAGS = {str(number): -100 for number in range(256, 320)}
"""The logit_bias that keeps the random model to bytes, and from ending."""
PARIS = '\n{"name": "weather", "arguments": {"city": "Paris"}}\n'
_SCRIPTS = {
    "call": ["Let me look.", "<tool_call>", PARIS, "</tool_call>"],
    "think": ["<think>", "\nA hard one.\n", "</think>", "\n\nForty-two."],
    "forced": [":", ' {"city": "Rome"}}', "</tool_call>"],
}
_SPECIAL = ["<|im_start|>", "<|im_end|>"]
_TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


def byte_tokenizer(phrases=()):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    encoded = [splitter.pre_tokenize_str(phrase)[0][0] for phrase in phrases]
    tokenizer = Tokenizer(models.BPE({t: n for n, t in enumerate([*alphabet, *encoded])}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.add_tokens(_TAGS)
    return tokenizer


def write_tokenizer(folder, tokenizer=None):
    folder.mkdir(parents=True, exist_ok=True)
    (tokenizer or byte_tokenizer()).save(str(folder / "tokenizer.json"))
    config = {"eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def random_chat_model(folder, **settings):
    return write_tokenizer(random_qwen(folder, vocab_size=320, **{"width": 128} | settings))


_PHRASES = [t for steps in _SCRIPTS.values() for t in steps if len(t) > 1 and t not in _TAGS]


def _script_id(text):
    tokenizer = byte_tokenizer(_PHRASES)
    return 256 + _PHRASES.index(text) if text in _PHRASES else tokenizer.token_to_id(text)


def choosing(script):
    """The logit_bias that makes the scripted model begin this script."""
    return {str(_script_id(_SCRIPTS[script][0])): 5}


def scripted_chat_model(folder):
    """Its layers add nothing, so each token alone decides the next."""
    size = 320
    weights = load_file(
        random_qwen(folder, width=size, vocab_size=size, num_attention_heads=10)
        / "model.safetensors"
    )
    weights = {name: tensor * ("norm" in name) for name, tensor in weights.items()}
    head = torch.zeros(size, size)
    newline = byte_tokenizer().encode("\n").ids[0]
    for name, steps in _SCRIPTS.items():
        ids = [*[newline] * (name != "forced"), *map(_script_id, [*steps, "<|im_end|>"])]
        for token, following in itertools.pairwise(ids):
            head[following, token] = 2
    weights |= {"model.embed_tokens.weight": torch.eye(size), "lm_head.weight": head}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return write_tokenizer(folder, byte_tokenizer(_PHRASES))


def tool_user(folder):
    """Says "Let me look." and asks for the weather in Paris. Given that, it says "Forty-two."."""
    weights = load_file(scripted_chat_model(folder) / "model.safetensors")
    [thinking] = choosing("think")
    weights["lm_head.weight"][int(thinking)] = 0
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    answering = '{% if messages[-1].role == "tool" %}</think>{% endif %}'
    (folder / "chat_template.jinja").write_text(TEMPLATE.removesuffix("\n") + answering)
    return folder
