"""The model that identifies the language of a text."""

import functools
import re
import threading
from collections.abc import Sequence

from py3langid.langid import MODEL_FILE, LanguageIdentifier

# The model's dialects and small languages are left out, since they split a large one's score.
MAJOR_LANGUAGES = ("en", "de", "es", "fr", "it", "pt", "zh", "ja", "ru", "ar", "hi")
MINOR_LANGUAGES = re.findall(
    r"\w+",
    "af be bg bn ca cs cy da el et eu fa fi ga gu he hr hu hy id is ka kk kn ko ku la lb lt lv mk "
    "ml mr ne nl no pl ro si sk sl sq sr sv sw ta te th tl tr uk ur uz vi",
)
_loading = threading.Lock()


def common_identifier() -> LanguageIdentifier:
    """A process's one copy, for the major and minor languages. The first call loads it."""
    with _loading:
        return _load()


def is_identifier_loaded() -> bool:
    return bool(_load.cache_info().currsize)


@functools.cache
def _load() -> LanguageIdentifier:
    return identifier_for([*MAJOR_LANGUAGES, *MINOR_LANGUAGES])


def identifier_for(languages: Sequence[str]) -> LanguageIdentifier:
    """It chooses among `languages`, and gives probabilities."""
    model = LanguageIdentifier.from_model_file(MODEL_FILE)
    model.set_languages(languages)
    # A new one, since this one also keeps every other language's weights: 28 MB.
    return LanguageIdentifier(
        model.nb_ptc,
        model.nb_pc,
        model.nb_classes,
        model.tk_nextmove,
        model.tk_output,
        norm_probs=True,
        tk_row=model.tk_row,
    )
