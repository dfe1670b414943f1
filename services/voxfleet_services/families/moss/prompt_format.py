"""MOSS's prompt: one clip with the time written into it, and then an instruction."""

from collections.abc import Sequence

from voxfleet_services.families.moss.config import MossConfig
from voxfleet_services.families.moss.parser import MossParser
from voxfleet_services.llm.prompt_format import PromptFormat, TranscriptParser
from voxfleet_shared.chat import Audio, Turn
from voxfleet_shared.scripts import is_unspaced
from voxfleet_shared.transcription import DecodingOptions, TranscribeTask

# The words that the model was trained on, whatever the language spoken.
_INSTRUCTION = (
    "请将音频转写为文本，每一段需以起始时间戳和说话人编号（[S01]、[S02]、[S03]…）开头，"
    "正文为对应的语音内容，并在段末标注结束时间戳，以清晰标明该段语音范围。"
)
_HOTWORDS_IN_CHINESE, _HOTWORDS_IN_ENGLISH = "热词提示：", " Hotwords: "


class MossPromptFormat(PromptFormat):
    placeholder = "<|audio_pad|>"
    stop_tokens = ("<|im_end|>",)
    tokens_per_second = 24  # A segment's tags take some twenty, and quick talk has one a second.
    sets_thinking = False  # Its template would add an empty thought, which upstream never sends.

    def __init__(self, config: MossConfig) -> None:
        self._marker_seconds = config.marker_seconds
        self._marker_rows = config.marker_seconds * config.tokens_per_second

    def content(self, parts: Sequence[str | Audio]) -> str:
        clip = f"<|audio_start|>{self.placeholder}<|audio_end|>\n"
        return "".join(part if isinstance(part, str) else clip for part in parts)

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
        return [Turn(role="user", parts=(Audio(), instruction))]

    def transcript_parser(self, task: TranscribeTask) -> TranscriptParser:
        return MossParser(task.seconds)
