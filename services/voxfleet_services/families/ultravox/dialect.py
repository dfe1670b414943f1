"""Ultravox's prompts: the text model's own, with a clip wherever it stands."""

from voxfleet_services.language.dialect import Dialect, hints
from voxfleet_shared.chat import Audio, Turn
from voxfleet_shared.transcription import Decoding


class UltravoxDialect(Dialect):
    placeholder = "<|audio|>"

    def transcription(self, decoding: Decoding) -> list[Turn]:
        # It was trained to take a clip for the text that is spoken in it.
        instruction = hints(decoding) + "Repeat the following text, without any explanation: "
        return [Turn(role="user", parts=(instruction, Audio()))]
