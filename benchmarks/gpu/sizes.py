"""The published models' sizes, under the names that their own configuration files give them."""

from typing import Any

Config = dict[str, Any]


def _encoder(bins: int, width: int, layers: int, positions: int = 1500) -> Config:
    return {
        "num_mel_bins": bins,
        "d_model": width,
        "encoder_layers": layers,
        "encoder_attention_heads": width // 64,
        "encoder_ffn_dim": 4 * width,
        "max_source_positions": positions,
    }


_LARGE = _encoder(bins=128, width=1280, layers=32)

WHISPER_TURBO = _LARGE | {
    "vocab_size": 51_866,
    "max_target_positions": 448,
    "decoder_layers": 4,
    "decoder_attention_heads": 20,
    "decoder_ffn_dim": 5120,
}
PARAKEET: Config = {
    "model_type": "parakeet_tdt",
    "vocab_size": 8193,
    "blank_token_id": 8192,
    "decoder_hidden_size": 640,
    "num_decoder_layers": 2,
    "durations": [0, 1, 2, 3, 4],
    "encoder_config": {
        "num_mel_bins": 128,
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 8,
        "num_hidden_layers": 24,
        "conv_kernel_size": 9,
        "subsampling_conv_channels": 256,
        **dict.fromkeys(["attention_bias", "convolution_bias", "scale_input"], False),
    },
}
MOSS_DECODER: Config = {
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
MOSS: Config = {
    "audio_config": _encoder(bins=80, width=1024, layers=24),
    "text_config": MOSS_DECODER,
    "audio_merge_size": 4,
}
ULTRAVOX: Config = {
    "audio_config": _LARGE,
    "text_config": {"hidden_size": 4096},
    "hidden_size": 4096,
    "stack_factor": 8,
    "projector_ln_mid": True,
}
FUN_AUDIO_CHAT: Config = {
    "audio_config": {
        **_LARGE,
        "continuous_features_mode": "replace",
        "output_dim": 4096,
        "n_window": 100,
        "group_size": 5,
        "codebook_size": 6565,
    }
}
DOTS: Config = {
    "audio_config": {
        "whisper_config": _LARGE | {"max_source_positions": 6000, "activation_function": "swiglu"},
        "use_conv2d_stem": True,
        "use_rope": True,
        "use_rms_norm": True,
        "rope_parameters": {"partial_rotary_factor": 0.5, "rope_theta": 10_000},
        "downsample_hidden_size": 480,
        "whisper_adapter_out_dim": 5120,
        "chunk_seconds": 60,
        "audio_comp_start": "<|audio_comp_start|>",
        "audio_comp_span": "<|audio_comp_pad|>",
        "audio_comp_end": "<|audio_comp_end|>",
    }
}
FLOW: Config = {
    "input_size": 512,
    "output_size": 80,
    "spk_embed_dim": 192,
    "vocab_size": 6561,
    "input_frame_rate": 25,
    "token_mel_ratio": 2,
    "pre_lookahead_len": 3,
    "encoder": {
        "input_size": 512,
        "output_size": 512,
        "attention_heads": 8,
        "linear_units": 2048,
        "num_blocks": 6,
        "static_chunk_size": 25,
        "input_layer": "linear",
        "pos_enc_layer_type": "rel_pos_espnet",
        "selfattention_layer_type": "rel_selfattn",
        "use_cnn_module": False,
    },
    "decoder": {
        "cfm_params": {
            "content": {"solver": "euler", "t_scheduler": "cosine", "inference_cfg_rate": 0.7}
        },
        "estimator": {
            "in_channels": 320,
            "out_channels": 80,
            "channels": [256],
            "attention_head_dim": 64,
            "num_heads": 8,
            "n_blocks": 4,
            "num_mid_blocks": 12,
            "act_fn": "gelu",
            "static_chunk_size": 50,
        },
    },
}
HIFT: Config = {
    "in_channels": 80,
    "sampling_rate": 24_000,
    "base_channels": 512,
    "nb_harmonics": 8,
    "nsf_alpha": 0.1,
    "nsf_sigma": 0.003,
    "nsf_voiced_threshold": 10,
    "upsample_rates": [8, 5, 3],
    "upsample_kernel_sizes": [16, 11, 7],
    "istft_params": {"n_fft": 16, "hop_len": 4},
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "source_resblock_kernel_sizes": [7, 7, 11],
    "source_resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "lrelu_slope": 0.1,
    "audio_limit": 0.99,
    "f0_predictor": {"cond_channels": 512},
}

_TINY: Config = {
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_hidden_layers", "num_blocks"], 1),
    **dict.fromkeys(["n_blocks", "num_mid_blocks", "num_heads", "attention_heads"], 1),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["d_model", "encoder_ffn_dim", "decoder_ffn_dim", "linear_units"], 32),
    **dict.fromkeys(["hidden_size", "intermediate_size", "head_dim", "output_dim"], 32),
    **dict.fromkeys(["whisper_adapter_out_dim", "base_channels", "cond_channels"], 16),
    **dict.fromkeys(["downsample_hidden_size", "subsampling_conv_channels"], 4),
    "max_source_positions": 100,
    "vocab_size": 256,
    "channels": [16],
}


def tiny_config(config: Config) -> Config:
    """The same model, small enough to try the benchmark itself on a CPU."""
    return {
        key: tiny_config(value) if isinstance(value, dict) else _TINY.get(key, value)
        for key, value in config.items()
    }
