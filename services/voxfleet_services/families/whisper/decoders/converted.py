from voxfleet_services.families.whisper.decoders.ct2 import (
    CTranslate2Decoder as ConvertedDecoder,
)  # SHIM

__all__ = ["ConvertedDecoder"]  # SHIM
