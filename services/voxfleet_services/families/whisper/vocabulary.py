from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer as Vocabulary  # SHIM

__all__ = ["Vocabulary"]  # SHIM
