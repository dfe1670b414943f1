"""What travels between the gateway and the workers that speak."""

from voxfleet_shared.messages import GenerativeTask, Piece


class SpeechTokensTask(GenerativeTask):
    """Turn a line of text into speech tokens, in the voice stored at `voice`."""

    text: str
    voice: str
    transcript: str = ""
    """What the voice's sample says. Without it, the line need not be in the sample's language."""
    instructions: str = ""
    seed: int
    eager: bool = False
    """Someone is waiting to hear it, so tokens are sent before it is known to end well."""

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.voice,)


class SpeechTokens(Piece):
    """Its `tokens` are all speech: the one that ends a line is left out."""
