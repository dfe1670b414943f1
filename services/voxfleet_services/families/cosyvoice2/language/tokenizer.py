"""The text tokenizer: Qwen2's, with the folder's own merges and CosyVoice2's added tokens."""

from typing import Any

from tokenizers import AddedToken, Tokenizer
from transformers import Qwen2Tokenizer

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.language.files import MERGES_FILE, VOCABULARY_FILE
from voxfleet_shared.errors import SetupError

END_OF_PROMPT = "<|endofprompt|>"
# No file lists them all. Their ids follow the vocabulary's, in this order.
_CONTROLS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", END_OF_PROMPT)
_EXPRESSIVE_TAGS = (
    "[breath]",
    "<strong>",
    "</strong>",
    "[noise]",
    "[laughter]",
    "[cough]",
    "[clucking]",
    "[accent]",
    "[quick_breath]",
    "<laughter>",
    "</laughter>",
    "[hissing]",
    "[sigh]",
    "[vocalized-noise]",
    "[lipsmack]",
    "[mn]",
)


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    """Only the controls are special, so that they can be turned off without the tags."""
    vocabulary = checkpoint.read_json(VOCABULARY_FILE)
    lines = checkpoint.read_bytes(MERGES_FILE).decode(errors="replace").splitlines()
    merges: list[Any] = [tuple(it.split()) for it in lines if it and not it.startswith("#version")]
    try:
        tokenizer: Tokenizer = Qwen2Tokenizer(vocabulary, merges).backend_tokenizer
    except Exception as error:  # The library raises nothing narrower.
        raise SetupError(f"cannot read the tokenizer of {checkpoint.source}: {error}") from None
    tokenizer.add_special_tokens(list(_CONTROLS))
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in _EXPRESSIVE_TAGS])
    return tokenizer
