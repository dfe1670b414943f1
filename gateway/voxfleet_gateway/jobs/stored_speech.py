"""Whether a job's audio file is still whole."""

import functools
import os
from pathlib import Path

import av

from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.jobs.job import SPEECH, Job
from voxfleet_gateway.jobs.records import Outcome
from voxfleet_shared.errors import DamagedJobError

_HEADER_BYTES = {AudioFormat.PCM: 0, AudioFormat.WAV: 44}
_ROUNDING_S = 0.001


def checked_speech(job: Job, outcome: Outcome, format: AudioFormat) -> os.stat_result:
    path = job.result / SPEECH
    if not path.is_file():
        raise DamagedJobError("The job's speech is missing.")
    status = path.stat()
    if outcome.speech_bytes is not None:
        is_whole = status.st_size == outcome.speech_bytes
    elif job.header.work_bytes and outcome.duration:  # Every job that a gateway made has both.
        seconds = _seconds_in(path, format, status.st_size, status.st_mtime_ns)
        is_whole = seconds >= outcome.duration - _ROUNDING_S
    else:
        is_whole = status.st_size > 0
    if not is_whole:
        raise DamagedJobError("The job's speech is incomplete.")
    return status


@functools.lru_cache(maxsize=1024)
def _seconds_in(path: Path, format: AudioFormat, size: int, modified_ns: int) -> float:
    """From its packets, since a header goes on stating the whole length."""
    if format in _HEADER_BYTES:
        return (size - _HEADER_BYTES[format]) / format.bytes_per_second
    try:
        with av.open(str(path)) as container:
            stream = container.streams.audio[0]
            ticks = sum(packet.duration or 0 for packet in container.demux(stream))
            return float(ticks * (stream.time_base or 0))
    except (av.FFmpegError, IndexError):
        return 0
