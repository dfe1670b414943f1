"""The parts of a Whisper checkpoint's configuration that are used."""

from typing import Self

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.config import POSITIONS_PER_SECOND, EncoderConfig

_MIN_MULTILINGUAL_VOCAB_SIZE = 51_865


class WhisperConfig(EncoderConfig):
    vocab_size: int
    max_target_positions: int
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
        return checkpoint.validate(cls, values, "config.json")

    @property
    def window_seconds(self) -> float:
        return self.max_source_positions / POSITIONS_PER_SECOND

    @property
    def multilingual(self) -> bool:
        return self.vocab_size >= _MIN_MULTILINGUAL_VOCAB_SIZE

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
