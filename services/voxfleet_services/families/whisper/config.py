"""The parts of a Whisper checkpoint's configuration that are used."""

from typing import Self

from pydantic import BaseModel, ValidationError

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_shared.errors import SetupError
from voxfleet_shared.validation import explain

_SMALLEST_MULTILINGUAL_VOCABULARY = 51_865


class WhisperConfig(BaseModel):
    d_model: int
    num_mel_bins: int
    vocab_size: int
    max_source_positions: int
    max_target_positions: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_dim: int
    tie_word_embeddings: bool = True
    suppress_tokens: list[int] | None = None
    begin_suppress_tokens: list[int] | None = None
    alignment_heads: list[tuple[int, int]] | None = None

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        values = checkpoint.read_json("config.json")
        if checkpoint.has("generation_config.json"):
            values |= checkpoint.read_json("generation_config.json")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            reason = explain(error, cls, "key").message
            raise SetupError(f"{checkpoint.source} is not a Whisper model: {reason}") from None

    @property
    def window_seconds(self) -> float:
        return self.max_source_positions / POSITIONS_PER_SECOND

    @property
    def multilingual(self) -> bool:
        return self.vocab_size >= _SMALLEST_MULTILINGUAL_VOCABULARY

    @property
    def translates(self) -> bool:
        # Turbo and the distilled models, whose decoders are cut short, were retrained to
        # transcribe only: asked to translate, they answer in the language spoken.
        return self.multilingual and self.decoder_layers >= self.encoder_layers

    @property
    def timing_heads(self) -> list[tuple[int, int]]:
        """The cross-attention heads that follow the audio; if none are named, the upper half."""
        layers = range(self.decoder_layers // 2, self.decoder_layers)
        named = [head for head in self.alignment_heads or () if head[0] < self.decoder_layers]
        return named or [(n, head) for n in layers for head in range(self.decoder_attention_heads)]
