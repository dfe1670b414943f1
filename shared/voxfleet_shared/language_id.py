"""The model that identifies the language of a text."""

from collections.abc import Sequence

from py3langid.langid import MODEL_FILE, LanguageIdentifier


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
