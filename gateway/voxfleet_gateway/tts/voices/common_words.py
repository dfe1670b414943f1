"""Tells a language by its common words, which is quicker than a model and surer in a few words."""

import functools
import re
import string

from babel.dates import get_day_names, get_month_names

from voxfleet_gateway.tts.frontend.languages import STOP_WORDS, scripts_for

NAME_PARTICLES = frozenset(
    re.findall(
        r"\w+",
        "al bin da das de degli dei del della den der des di do dos du e el en et la las le les "
        "los sur ten ter und van von y zu",
    )
)
# Common words that are seldom a name, or a word of another language.
_EVERYDAY = {
    "en": """
        after again against any anything around back because before being between both could day
        did does done down each even ever every everyone few find first five four get give going
        good got great hello help here him his into its know last like little look made make many
        might more morning most much must need never new nobody nothing now off one other out over
        own people right said same say see several shall should some something sorry still such
        take thank thanks them then these thing things think those three through time today
        together tomorrow too two under until up upon us use very voice want way week welcome well
        where while whose why within without work world year years yes yet
    """,
    "de": """
        aber alles anruf bis bitte dank danke dein deine diese dieser dir einem einen einer euch
        frei geht gibt habe haben heute hier ich ihnen ihr ihre ihren ist jetzt kann kein keine
        können mein meine mich mir morgen nein nicht noch nur oder ohne preis schon sehr sich sind
        stück termin über uhr uns vielen vom warten werden wird wurde zum zur
    """,
    "es": """
        ahora aquí cita cuesta dónde días ella eres espere están estoy grados hace hasta hoy muchas
        mañana necesito precio puede qué quiero sí soy también tiene usted
    """,
    "fr": """
        aujourd aux cette demain degrés êtes fait heure heures ici leur maintenant notre oui
        patienter peut plaît prix suis très veuillez votre
    """,
}
_MARKS = re.compile(rf"[{re.escape(string.punctuation)}0-9\xa0-¿\u2010-\u2027]+(?:(?<=['’])ve\b)?")
_ENGLISH_SPELLING = re.compile(r"[a-z]{2}(?:ing|ed|ly|ness|ght|ous|tions?)\b|\b(?:th|wh)[aeiour]")
_MIN_SHARE = 1 / 8


def is_plainly_in(language: str, text: str, is_expected: bool = False) -> bool:
    """False says nothing. If the language `is_expected`, as in its own text, less will do."""
    words = _words(text)
    own, others = _vocabularies(language)
    for_it, against = len(own.intersection(words)), len(others.intersection(words))
    if language == "en" and not (is_expected or text.isascii()):
        against += sum(not word.isascii() for word in words)
    if for_it > 2 * against and (is_expected or for_it > _MIN_SHARE * len(set(words))):
        return True
    if not is_expected or language != "en":
        return False
    if for_it > against:
        return True
    return not against and bool(_ENGLISH_SPELLING.search(text))


def language_of_phrase(text: str) -> str | None:
    """For a few words, such as "Montag, 3. Mai": two must be one language's, and none English."""
    words = set(_words(text))
    # A month or a day may be a name, as in "Julio Domingo", so it needs a number and its own case.
    dated = _MARKS.sub(" ", text).split() if any(map(str.isdigit, text)) else []
    dated += [dated[0].lower()] if dated else []
    found = []
    for language in _EVERYDAY.keys() - {"en"}:
        telling = {*_EVERYDAY[language].split(), *map(str.lower, _calendar(language) & {*dated})}
        clues = words & (telling | STOP_WORDS[language]) - NAME_PARTICLES - STOP_WORDS["en"]
        english = words & _vocabularies("en")[0] - clues
        if len(clues) >= max(2, len(words) / 3) and not english and clues & telling:
            found.append(language)
    return found[0] if len(found) == 1 else None


def _words(text: str) -> list[str]:
    return _MARKS.sub(" ", text.lower()).split()


@functools.cache
def _vocabularies(language: str) -> tuple[frozenset[str], frozenset[str]]:
    """The words that only this language of its script has, and those that only the others have."""
    words = {
        code: {word for word in (*common, *_EVERYDAY.get(code, "").split()) if len(word) > 1}
        for code, common in STOP_WORDS.items()
        if scripts_for(code) & scripts_for(language)
    }
    own = words.pop(language, set())
    others = set[str]().union(*words.values())
    return frozenset(own - others), frozenset(others - own)


@functools.cache
def _calendar(language: str) -> frozenset[str]:
    def names(code: str) -> set[str]:
        return {*get_month_names(locale=code).values(), *get_day_names(locale=code).values()}

    return frozenset(names(language) - names("en"))
