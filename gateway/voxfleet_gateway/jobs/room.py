"""How much of the disk a speech job takes while it runs. It errs on the large side."""

from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.routes.speech_fields import SpeechFields
from voxfleet_gateway.text.lengths import width_of
from voxfleet_gateway.text.pauses import Pause, PauseFinder

_WIDTH_PER_SECOND = 14
"""A slow voice's."""
_DIGIT_WIDTH = 7
"""What a digit gains by being read out."""
_JOURNAL_BYTES_PER_SECOND = AudioFormat.PCM.bytes_per_second * 4 / 3
"""The journal has each line's samples in base64, before any change of speed."""


def room_for(fields: SpeechFields) -> int:
    """In bytes: the journal and the audio file, which are both there at the end."""
    spoken_s = paused_s = 0.0
    for piece in PauseFinder(strict=False).feed(fields.input, closing=True):
        if isinstance(piece, Pause):
            paused_s += piece.seconds
        else:
            width = width_of(piece) + _DIGIT_WIDTH * sum(map(str.isdigit, piece))
            spoken_s += width / _WIDTH_PER_SECOND
    output = (spoken_s / fields.speed + paused_s) * fields.response_format.bytes_per_second
    return round(spoken_s * _JOURNAL_BYTES_PER_SECOND + output)
