"""Names the voices that can do what another could not."""

from collections import Counter
from collections.abc import Sequence

from voxfleet_gateway.catalog import Model
from voxfleet_gateway.text.languages import guess_language

_SUGGESTIONS = 3


class Advisor:
    def __init__(self, models: Sequence[Model]) -> None:
        self._models = models

    def on_text(self, text: str) -> str:
        counts: Counter[str] = Counter()
        for card in (model.card for model in self._models):
            counts.update(card.languages)
            counts.update({language: len(names) for language, names in card.voices.items()})
        # The language with the most voices is the likeliest, where the words do not tell.
        return self.on_language(guess_language(text, [each for each, _ in counts.most_common()]))

    def on_language(self, language: str | None) -> str:
        able = []
        for model in self._models:
            if language in model.card.languages:
                able.append(f"alloy or any other of the model '{model.name}'")
            able += model.card.voices.get(language or "", ())[:_SUGGESTIONS]
        if able:
            return f"Voices that can: {', '.join(able)}."
        return "No voice here can; add a Piper voice for that language."
