from functools import partial

from benchmarks.gpu import decoders, sizes, speech
from benchmarks.gpu.stage import Stage
from benchmarks.gpu.towers import tower
from voxfleet_services.families.dots import Dots
from voxfleet_services.families.funaudiochat import FunAudioChat
from voxfleet_services.families.moss import Moss
from voxfleet_services.families.ultravox import Ultravox
from voxfleet_services.families.whisper import Whisper

_on_transformers = partial(decoders.language_decoder, "transformers")
_on_vllm = partial(decoders.language_decoder, "vllm")

_ALL = (
    Stage("whisper tower", sizes.WHISPER_TURBO, partial(tower, Whisper())),
    Stage("moss tower", sizes.MOSS, partial(tower, Moss())),
    Stage("ultravox tower", sizes.ULTRAVOX, partial(tower, Ultravox())),
    Stage("funaudiochat tower", sizes.FUN_AUDIO_CHAT, partial(tower, FunAudioChat())),
    Stage("dots tower", sizes.DOTS, partial(tower, Dots())),
    Stage("whisper decoder", sizes.WHISPER_TURBO, decoders.whisper_decoder, needs="ctranslate2"),
    Stage("moss decoder", sizes.MOSS_DECODER, _on_transformers),
    Stage("moss decoder on vLLM", sizes.MOSS_DECODER, _on_vllm, needs="vllm", needs_gpu=True),
    Stage("cosyvoice2 flow", sizes.FLOW, speech.flow),
    Stage("cosyvoice2 flow in bfloat16", sizes.FLOW, speech.flow, "bfloat16"),
    Stage("cosyvoice2 hift", sizes.HIFT, speech.hift),
)
STAGES = {stage.name: stage for stage in _ALL}
