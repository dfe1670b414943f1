"""faster-whisper's options, which clients of speaches and of other servers built on it send."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from voxfleet_gateway.schemas import fields as common
from voxfleet_gateway.schemas.fields import Fields, max_items
from voxfleet_gateway.schemas.notices import Notice, field_ignored
from voxfleet_shared.validation import ONE_AS_LIST

_TRUE, _FALSE = ("true", "1"), ("false", "0")
_ONE, _ZERO = ("1", "1.0"), ("0", "0.0")
UNSUPPORTED: Mapping[str, tuple[str, ...]] = {
    "append_punctuations": (),
    "batch_size": (),
    "beam_size": _ONE,
    "best_of": _ONE,
    "chunk_length": (),
    "clip_timestamps": _ZERO,
    "compression_ratio_threshold": (),
    "condition_on_previous_text": _FALSE,
    "hallucination_silence_threshold": (),
    "language_detection_segments": (),
    "language_detection_threshold": (),
    "length_penalty": _ONE,
    "log_prob_threshold": (),
    "logprob_threshold": (),
    "max_initial_timestamp": (),
    "max_new_tokens": (),
    "multilingual": _TRUE,
    "no_repeat_ngram_size": _ZERO,
    "no_speech_threshold": (),
    "patience": _ONE,
    "prefix": (),
    "prepend_punctuations": (),
    "prompt_reset_on_temperature": (),
    "repetition_penalty": _ONE,
    "suppress_blank": (),
    "suppress_tokens": (),
    "vad_parameters": (),
    "without_timestamps": _FALSE,
}
"""Each with the values that ask for what happens anyway, and so need no warning."""

_SEPARATOR = re.compile(r",(?!\d)|(?<!\d),|[;\r\n，、；]")
"""The comma in "10,000 Maniacs" is not one."""
_MAX_TERM_WORDS, _MAX_NAME_WORDS, _MAX_PARTICLE_LETTERS = 3, 8, 3


def unsupported_notices(fields: Mapping[str, Any]) -> tuple[Notice, ...]:
    return tuple(
        field_ignored(name, "voxfleet has no such setting")
        for name, neutral in UNSUPPORTED.items()
        if (value := fields.get(name)) is not None
        and not (isinstance(value, str | int | float) and str(value).strip().lower() in neutral)
    )


def _split_terms(texts: list[str]) -> list[str]:
    """faster-whisper takes one string, in which people put commas or only spaces between terms."""
    parts = (part.split() for text in texts for part in _SEPARATOR.split(text))
    terms = [" ".join(words) for words in parts if words]
    if len(terms) == 1 and len(words := terms[0].split()) > _MAX_TERM_WORDS:
        return terms if _may_be_one_name(words) else words
    return terms


def _may_be_one_name(words: list[str]) -> bool:
    """Split up, "New York Stock Exchange" would give every "exchange" a capital.

    If it is a list of names after all, the models find each of them in it.
    """
    lower = (word for word in words if not any(map(str.isupper, word)))
    are_particles = all(
        it.islower() and it.isalpha() and len(it) <= _MAX_PARTICLE_LETTERS for it in lower
    )
    return len(words) <= _MAX_NAME_WORDS and words[-1] != words[-1].lower() and are_particles


_Hotwords = Annotated[
    list[common.Prompt],
    max_items(1000),
    AfterValidator(common.check_total_length),
    AfterValidator(_split_terms),
    ONE_AS_LIST,
]


class FasterWhisperFields(Fields):
    initial_prompt: Annotated[common.Prompt, Field(description="Another name for prompt.")] = ""
    hotwords: Annotated[_Hotwords, Field(description="Keywords, with commas between them.")] = []
    word_timestamps: Annotated[bool, Field(description="Adds words to any JSON format.")] = False
    vad_filter: Annotated[bool, Field(description="False sends all audio to the model.")] = True
