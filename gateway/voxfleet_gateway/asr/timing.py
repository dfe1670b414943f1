from voxfleet_gateway.asr.words import estimate_words as estimated_words  # SHIM
from voxfleet_gateway.asr.words import skip_pauses as skipping_pauses  # SHIM
from voxfleet_shared.transcription import Interval  # SHIM

__all__ = ["Interval", "estimated_words", "skipping_pauses"]  # SHIM
