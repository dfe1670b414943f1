"""Ultravox's prompts: the text model's own, with a clip wherever it stands."""

from voxfleet_services.llm.prompt_format import PromptFormat, hints
from voxfleet_shared.chat import Audio, Turn
from voxfleet_shared.transcription import DecodingOptions


class UltravoxPromptFormat(PromptFormat):
    placeholder = "<|audio|>"

    def transcription(self, decoding: DecodingOptions) -> list[Turn]:
        # It was trained to take a clip for the text that is spoken in it.
        instruction = hints(decoding) + "Repeat the following text, without any explanation: "
        return [Turn(role="user", parts=(instruction, Audio()))]
