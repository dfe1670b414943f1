"""Tiny language models with seeded random weights, in the layout of published ones."""

import json

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM


def random_qwen(folder, model_type="qwen2", width=64, vocab_size=512, seed=0, **settings):
    """Write a qwen2, qwen3 or llama checkpoint with no tokenizer, and return its folder.

    The usual small initial weights give nearly equal logits that hardly depend on the context.
    These make every token count, and keep greedy choices far apart compared with rounding.
    `settings` go into config.json.
    """
    defaults = {
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "vocab_size": vocab_size,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,  # The smallest that vLLM has kernels for.
        "max_position_embeddings": 4096,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": None,
        "dtype": "float32",
    }
    config = AutoConfig.for_model(model_type, **defaults | settings)
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(seed)
    weights = {
        name: _random_weight(name, parameter.shape, generator)
        for name, parameter in network.named_parameters()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    described = config.to_diff_dict() | {"architectures": [type(network).__name__]}
    (folder / "config.json").write_text(json.dumps(described, indent=2))
    return folder


def _random_weight(name, shape, generator):
    noise = torch.randn(shape, generator=generator)
    if "norm" in name:
        return 1 + 0.1 * noise
    if name.endswith("bias"):
        return 0.1 * noise
    gain = 4.0 if "lm_head" in name or "embed_tokens" in name else 1.4
    return gain * noise / shape[-1] ** 0.5
