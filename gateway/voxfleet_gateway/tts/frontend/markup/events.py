"""What the markup parser finds in a text."""

import enum
from dataclasses import dataclass

from voxfleet_gateway.tts.frontend.aligned_text import Annotation, Origin
from voxfleet_gateway.tts.frontend.pauses import Pause

SOUND_TAGS = (
    *("[breath]", "[quick_breath]", "[noise]", "[vocalized-noise]", "[laughter]", "[cough]"),
    *("[clucking]", "[accent]", "[hissing]", "[sigh]", "[lipsmack]", "[mn]"),
)
"""CosyVoice2's tags for a sound. They are kept as annotated text."""
TICK = "[✅✓✔☑❌❎✗✘✖]\ufe0f?"
YES_OR_NO = Annotation("say-as", "boolean")
"""A tick or a cross is decoration in prose, but alone in a table's cell it is the answer."""


@dataclass(frozen=True, slots=True)
class Text:
    """Text to read. How it is divided between events depends on how the input arrived."""

    text: str
    offset: int
    sources: tuple[Origin, ...] = ()
    """One for each character, unless the text is in the input at `offset` as it is."""
    annotation: Annotation | None = None

    def origins(self) -> list[Origin]:
        origins = list(self.sources) or [Origin(*it) for it in enumerate(self.text, self.offset)]
        if self.annotation:
            origins[0] = origins[0]._replace(annotation=self.annotation, length=len(origins))
        return origins


@dataclass(frozen=True)
class ModelTag:
    """One of CosyVoice2's paired tags, such as `<strong>`. Rules see the text without it."""

    text: str
    offset: int

    @property
    def is_end(self) -> bool:
        return self.text.startswith("</")


@dataclass(frozen=True)
class Style:
    """How the text that follows is spoken."""

    voice: str = ""
    rate: float = 1


class Boundary(enum.Enum):
    """A break in the layout. Its pause adds to the gap that a voice leaves after the mark."""

    SENTENCE = 0.0, "."
    CELL = 0.15, ","
    LINE = 0.25, ""
    ITEM = 0.3, "."
    ROW = 0.4, "."
    PARAGRAPH = 0.6, "."
    AFTER_HEADING = 0.7, "."
    BEFORE_HEADING = 1.0, "."
    RULE = 1.2, "."

    def __init__(self, seconds: float, mark: str) -> None:
        self.seconds = seconds
        self.mark = mark
        """Ends the text before it, if that has no mark, so that the voice intones it rightly."""


Event = Text | ModelTag | Style | Boundary | Pause
