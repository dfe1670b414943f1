"""CosyVoice2's files, and the parts of cosyvoice2.yaml that are used. This needs no torch."""

import math
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2 import hyperyaml
from voxfleet_shared.errors import SetupError

CONFIG_FILE = "cosyvoice2.yaml"
LLM_FILE = "llm.pt"
FLOW_FILE = "flow.pt"
HIFT_FILE = "hift.pt"
SPEECH_TOKENIZER_FILE = "speech_tokenizer_v2.onnx"
SPEAKER_FILE = "campplus.onnx"
QWEN_CONFIG_FILE = "CosyVoice-BlankEN/config.json"
VOCABULARY_FILE = "CosyVoice-BlankEN/vocab.json"
MERGES_FILE = "CosyVoice-BlankEN/merges.txt"
LLM_FILES = (LLM_FILE, QWEN_CONFIG_FILE, VOCABULARY_FILE, MERGES_FILE)

OUTPUT_RATE = 24_000
MEL_BINS = 80
SAMPLES_PER_FRAME = 480
FRAMES_PER_TOKEN = 2
SAMPLES_PER_TOKEN = FRAMES_PER_TOKEN * SAMPLES_PER_FRAME
TOKENS_PER_SECOND = OUTPUT_RATE // SAMPLES_PER_TOKEN
MAX_TOKENS = 300 * TOKENS_PER_SECOND
"""The limit on a voice prompt and its speech together, set by the flow's table of noise."""

_Sizes = Annotated[list[PositiveInt], Field(min_length=1)]


def with_weights(checkpoint: Checkpoint, *names: str) -> Checkpoint:
    """The checkpoint whose tensors and digest are those of the named files."""
    return replace(checkpoint, config_name=CONFIG_FILE, weight_names=names)


class SamplingConfig(BaseModel):
    top_p: float = Field(gt=0, le=1)
    top_k: PositiveInt
    win_size: PositiveInt
    tau_r: NonNegativeFloat
    """A token is resampled if it makes up this share of the last `win_size` tokens."""


class LlmConfig(BaseModel):
    llm_input_size: PositiveInt
    llm_output_size: PositiveInt
    speech_token_size: PositiveInt
    """Excludes the three stop ids that follow the speech tokens."""
    sampling: SamplingConfig


class ConformerConfig(BaseModel):
    input_size: PositiveInt
    output_size: PositiveInt
    attention_heads: PositiveInt
    linear_units: PositiveInt
    num_blocks: PositiveInt
    static_chunk_size: PositiveInt
    """In tokens."""
    normalize_before: Literal[True] = True
    activation_type: Literal["swish"] = "swish"
    input_layer: Literal["linear"]
    pos_enc_layer_type: Literal["rel_pos_espnet"]
    selfattention_layer_type: Literal["rel_selfattn"]
    use_cnn_module: Literal[False]
    macaron_style: Literal[False] = False


class EstimatorConfig(BaseModel):
    in_channels: Literal[320]
    out_channels: Literal[80]
    channels: tuple[PositiveInt]
    attention_head_dim: PositiveInt
    num_heads: PositiveInt
    n_blocks: PositiveInt
    num_mid_blocks: PositiveInt
    act_fn: Literal["gelu"]
    static_chunk_size: PositiveInt
    """In frames."""

    @property
    def width(self) -> int:
        return self.channels[0]


class SolverConfig(BaseModel):
    solver: Literal["euler"]
    t_scheduler: Literal["cosine"]
    inference_cfg_rate: NonNegativeFloat


class _SolverArguments(BaseModel):
    content: SolverConfig


class _FlowDecoder(BaseModel):
    cfm_params: _SolverArguments
    estimator: EstimatorConfig


class FlowConfig(BaseModel):
    input_size: PositiveInt
    output_size: Literal[80]
    spk_embed_dim: PositiveInt
    vocab_size: PositiveInt
    input_frame_rate: Literal[25]
    token_mel_ratio: Literal[2]
    pre_lookahead_len: PositiveInt
    encoder: ConformerConfig
    decoder: _FlowDecoder


class _Istft(BaseModel):
    n_fft: PositiveInt
    hop_len: PositiveInt


class _F0Predictor(BaseModel):
    cond_channels: PositiveInt


class HiftConfig(BaseModel):
    in_channels: Literal[80]
    sampling_rate: Literal[24_000]
    base_channels: PositiveInt
    nb_harmonics: PositiveInt
    """Above the fundamental."""
    nsf_alpha: PositiveFloat
    nsf_sigma: NonNegativeFloat
    nsf_voiced_threshold: NonNegativeFloat
    upsample_rates: _Sizes
    upsample_kernel_sizes: _Sizes
    istft_params: _Istft
    resblock_kernel_sizes: _Sizes
    resblock_dilation_sizes: list[_Sizes]
    source_resblock_kernel_sizes: _Sizes
    source_resblock_dilation_sizes: list[_Sizes]
    lrelu_slope: NonNegativeFloat
    audio_limit: float = Field(gt=0, le=1)
    f0_predictor: _F0Predictor

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if math.prod(self.upsample_rates) * self.istft_params.hop_len != SAMPLES_PER_FRAME:
            raise ValueError(f"upsample_rates and hop_len should multiply to {SAMPLES_PER_FRAME}")
        for key, other in (
            ("upsample_kernel_sizes", "upsample_rates"),
            ("source_resblock_kernel_sizes", "upsample_rates"),
            ("source_resblock_dilation_sizes", "upsample_rates"),
            ("resblock_dilation_sizes", "resblock_kernel_sizes"),
        ):
            if len(getattr(self, key)) != len(getattr(self, other)):
                raise ValueError(f"{key} should be as long as {other}")
        return self


class MelConfig(BaseModel):
    sampling_rate: Literal[24_000]
    num_mels: Literal[80]
    hop_size: Literal[480]
    n_fft: Literal[1920]
    win_size: Literal[1920]
    center: Literal[False]
    fmin: Literal[0]
    fmax: Annotated[float, Field(gt=1000, le=OUTPUT_RATE / 2)] | None


class CosyVoice2Config(BaseModel):
    sample_rate: Literal[24_000]
    llm: LlmConfig
    flow: FlowConfig
    hift: HiftConfig
    feat_extractor: MelConfig

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        try:
            content = hyperyaml.parse(checkpoint.read_bytes(CONFIG_FILE))
        except ValueError as error:
            raise SetupError(f"cannot read {CONFIG_FILE} in {checkpoint.source}: {error}") from None
        return checkpoint.validate(cls, content, CONFIG_FILE)
