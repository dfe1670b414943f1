"""Fun-Audio-Chat's prompts."""

from collections.abc import Sequence

from voxfleet_services.language.dialect import Dialect
from voxfleet_shared.chat import Audio, Turn
from voxfleet_shared.transcription import Decoding

_WRITTEN_REPLY = Turn(role="system", parts=("You are asked to generate text tokens.",))


class FunAudioChatDialect(Dialect):
    placeholder = "<|AUDIO|>"
    stop_tokens = ("<|im_end|>",)
    sets_thinking = False  # As upstream.

    def content(self, parts: Sequence[str | Audio]) -> str:
        clip = f"<|audio_bos|>{self.placeholder}<|audio_eos|>"
        return "\n".join(part if isinstance(part, str) else clip for part in parts)

    def transcription(self, decoding: Decoding) -> list[Turn]:
        return [_WRITTEN_REPLY, *super().transcription(decoding)]
