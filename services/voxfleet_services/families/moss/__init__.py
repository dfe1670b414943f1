"""MOSS-Transcribe-Diarize: a Whisper encoder, and a Qwen3 that writes who said what, and when.

Its prompt is one clip with time markers in it, and then an instruction.
"""

import re

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.moss.config import MossConfig
from voxfleet_services.family import Tower
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.prompt_format import ParsedSegment, PromptFormat, TranscriptParser
from voxfleet_services.runtime import Runtime
from voxfleet_shared.chat import AudioPlaceholder, Turn
from voxfleet_shared.messages import MAX_CLIP_S, Capability
from voxfleet_shared.text import is_unspaced
from voxfleet_shared.transcription import DecodingOptions, TranscribeTask

_TAG = re.compile(
    r"""
      \[ \s* (?:S|SPK|SPEAKER) [ _]? (?P<speaker>\d{1,4})
         (?: [^\w\[\]]{0,3} \] | (?! \d | [^\[\]]* \] ) )
    | S (?P<unopened_speaker>\d\d) \]
    | \[ \s* (?P<whole>\d{1,6}) \s* \]
    | \[ \s* (?P<time> -? (?: \d{1,6} [.,:] | \.(?=\d) ) [\d.,:]{0,12} )
         (?: (?: [\d.,:\s>~-]{0,16} | \s? [a-z] ) \] | (?! [^\[\]]* \] ) )
    | (?P<unopened_time> \d{1,5} \.\d\d ) \]
    | \[ \s*+ S? \s* \] | \[ S? \d{0,6} \s* (?= \[ | \Z )
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_NUMBER = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d*\.?\d+)")
_MAX_SPEAKER_JUMP = 3
"""Speakers are numbered as they appear, so a number far beyond the highest is not one."""
_BYTES_PER_SECOND = 15
"""The rate of ordinary speech, for estimating a missing end time."""

# The words that the model was trained on, whatever the language spoken.
_INSTRUCTION = (
    "请将音频转写为文本，每一段需以起始时间戳和说话人编号（[S01]、[S02]、[S03]…）开头，"
    "正文为对应的语音内容，并在段末标注结束时间戳，以清晰标明该段语音范围。"
)
_HOTWORDS_IN_CHINESE, _HOTWORDS_IN_ENGLISH = "热词提示：", " Hotwords: "


class MossParser:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._buffer = ""
        self._text = ""
        self._start = 0.0
        self._speaker = self._highest_speaker = 1

    def feed(self, text: str) -> list[ParsedSegment]:
        self._buffer += text
        # Only up to a closing bracket is it certain what is a tag.
        return self._parse(self._buffer.rfind("]") + 1, is_last=False)

    def finish(self) -> list[ParsedSegment]:
        return self._parse(len(self._buffer), is_last=True) + self._end_segment(self._seconds)

    def _parse(self, length: int, is_last: bool) -> list[ParsedSegment]:
        segments, position = list[ParsedSegment](), 0
        for tag in _TAG.finditer(self._buffer, 0, length):
            self._text += self._buffer[position : tag.start()]
            position = tag.end()
            if self._may_be_text(tag):
                following = self._buffer[position:].lstrip()
                if not following and not is_last:
                    self._buffer = self._buffer[tag.start() :]
                    return segments
                if following[:1] not in ("", "["):
                    self._text += tag[0]
                    continue
            segments += self._apply_tag(tag)
        self._text += self._buffer[position:length]
        self._buffer = self._buffer[length:]
        return segments

    def _may_be_text(self, tag: re.Match[str]) -> bool:
        """As in `see note [12]`. It is a tag after all if another, or the end, follows."""
        if not self._text.strip() or not tag[0].endswith("]"):
            return False
        if tag["speaker"]:
            return int(tag["speaker"]) > self._highest_speaker + _MAX_SPEAKER_JUMP
        return bool(tag["whole"] or (tag["time"] and self._text[-1].isspace()))

    def _apply_tag(self, tag: re.Match[str]) -> list[ParsedSegment]:
        time = _parse_seconds(tag["whole"] or tag["time"] or tag["unopened_time"] or "")
        segments = self._end_segment(time)
        if time is not None:
            self._start = min(time, self._seconds)
        if number := tag["speaker"] or tag["unopened_speaker"]:
            self._speaker = int(number)
            self._highest_speaker = max(self._highest_speaker, self._speaker)
        return segments

    def _end_segment(self, end: float | None) -> list[ParsedSegment]:
        text, self._text = self._text.strip(), ""
        if not text:
            return []
        start = self._start
        if end is None or end < start:
            end = start + len(text.encode()) / _BYTES_PER_SECOND
        self._start = min(end, self._seconds)
        return [ParsedSegment(text, start, self._start, f"S{self._speaker:02}")]


def _parse_seconds(text: str) -> float | None:
    if not (number := _NUMBER.fullmatch(text.replace(",", "."))):
        return None
    hours, minutes, seconds = (float(part or 0) for part in number.groups())
    return (hours * 60 + minutes) * 60 + seconds


class MossPromptFormat(PromptFormat):
    placeholder = "<|audio_pad|>"
    clip_template = "<|audio_start|>{}<|audio_end|>\n"
    stop_tokens = ("<|im_end|>",)
    tokens_per_second = 24  # A segment's tags take about 20, and fast speech has one a second.
    sets_thinking = False  # The template would add an empty think block, unlike upstream.

    def __init__(self, config: MossConfig) -> None:
        self._marker_seconds = config.marker_seconds
        self._marker_rows = config.marker_seconds * config.tokens_per_second

    def layout(self, rows: int) -> list[int | str]:
        count = int(rows / self._marker_rows) if self._marker_rows else 0
        run = int(self._marker_rows)  # Rounded down, so the markers drift, as they did in training.
        times = (str(self._marker_seconds * (number + 1)) for number in range(count))
        return [*(item for digits in times for item in (run, *digits)), rows - run * count]

    def transcription(self, decoding: DecodingOptions) -> list[Turn]:
        instruction = decoding.prompt.strip() or _INSTRUCTION
        if decoding.keywords:
            in_chinese = any(map(is_unspaced, instruction))
            label = _HOTWORDS_IN_CHINESE if in_chinese else _HOTWORDS_IN_ENGLISH
            instruction += label + ", ".join(decoding.keywords)
        return [Turn(role="user", parts=(AudioPlaceholder(), instruction))]

    def transcript_parser(self, task: TranscribeTask) -> TranscriptParser:
        return MossParser(task.seconds)


class Moss(LlmFamily):
    name = "moss"
    model_types = ("moss_transcribe_diarize",)
    tower_config = MossConfig
    capabilities = (Capability.TRANSCRIPTION, Capability.DIARIZATION, Capability.EMBEDDING)
    window_seconds = MAX_CLIP_S  # It keeps track of a speaker only within a window.

    def embedded_backbone(self, checkpoint: Checkpoint) -> Backbone:
        return Backbone.nested(checkpoint, body="model.language_model.", head="lm_head.")

    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat:
        return MossPromptFormat(MossConfig.read(checkpoint))

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.moss.tower import MossTower

        return MossTower(checkpoint, runtime)
