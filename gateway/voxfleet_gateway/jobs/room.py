"""How much of the disk a speech job takes while it runs. It errs on the large side."""

import functools
from collections.abc import Mapping

from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.tts.frontend.draft import SAID
from voxfleet_gateway.tts.frontend.lengths import width_of
from voxfleet_gateway.tts.frontend.lexicon import Lexicon
from voxfleet_gateway.tts.frontend.pauses import Pause, PauseFinder

_BLOCK_CHARACTERS = 1024
"""Each reading copies the text that it is in."""
_WIDTH_PER_SECOND = 14
"""A slow voice's."""
_DIGIT_WIDTH = 7
"""What a digit gains by being read out."""
_JOURNAL_BYTES_PER_SECOND = AudioFormat.PCM.bytes_per_second * 4 / 3
"""The journal has each line's samples in base64, before any change of speed."""


def room_for(fields: SpeechFields, lexicon: Mapping[str, str] = {}) -> int:
    """In bytes: the journal and the audio file, which are both there at the end.

    `lexicon` is the fleet's. Applying it can be slow, so use this off the event loop.
    """
    readings, width, paused_s = Lexicon({**lexicon, **fields.lexicon}), 0, 0.0
    for piece in PauseFinder(strict=False).feed(fields.input, closing=True):
        if isinstance(piece, Pause):
            paused_s += piece.seconds
            continue
        for at in range(0, len(piece), _BLOCK_CHARACTERS):
            end = at + _BLOCK_CHARACTERS
            draft = readings.feed(piece[at:end], closing=end >= len(piece))
            width += sum(map(_spoken_width, draft.spoken))
    spoken_s = width / _WIDTH_PER_SECOND
    output = (spoken_s / fields.speed + paused_s) * fields.response_format.bytes_per_second
    return round(spoken_s * _JOURNAL_BYTES_PER_SECOND + output)


@functools.lru_cache(maxsize=4096)
def _spoken_width(text: str) -> int:
    return width_of(text.strip(SAID)) + _DIGIT_WIDTH * sum(map(str.isdigit, text))
