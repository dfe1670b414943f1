from voxfleet_services.llm.detokenizer import ChatDetokenizer as ReplyReader  # SHIM

__all__ = ["ReplyReader"]  # SHIM
