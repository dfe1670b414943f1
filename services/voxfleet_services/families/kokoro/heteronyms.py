"""Chooses among a word's pronunciations from its neighbours, to tell "a record" from "to record".

The dictionaries key them by part of speech, which function words nearby give away in most cases.
"""

from collections.abc import Callable, Sequence

Tags = tuple[str, ...]
"""The dictionaries' names for parts of speech, the likeliest first."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_MODALS = _set(
    """can could will would shall should may might must do does did can't cannot couldn't won't
    wouldn't shouldn't mustn't don't doesn't didn't to please let's"""
)
_BE = _set(
    """am is are was were be been being isn't aren't wasn't weren't i'm it's he's she's that's
    seem seems seemed feel feels felt get gets got getting become became"""
)
_HAVE = _set("have has had having haven't hasn't hadn't")
_PLURAL_SUBJECTS = _set("i you we they people children men women who")
_SINGULAR_SUBJECTS = _set("he she it who which everyone nobody someone")
_PRONOUNS = _set("i you we they he she it")
_OBJECTS = _set("me him her us them it")
_DETERMINERS = _set(
    """a an the my your his her its our their whose no any some every each another many much few
    several such these those this"""
)
_PREPOSITIONS = _set(
    """of in on at for with without by from about into over under after before between through
    during against as per"""
)
_ADVERBS = _set(
    "not never always also just often still ever already even then now all both sometimes first"
)
_FUNCTION_WORDS = (
    _MODALS | _BE | _HAVE | _DETERMINERS | _PREPOSITIONS | _PRONOUNS | _set("and or but that")
)
_PAST = _set("was were had did said went came took sat yesterday ago last once already")
_PARTICLES = _set("up down around round through back off")

_ADJECTIVES = _set("close closer invalid covert overweight upset")
"""Before a noun, these are not nouns themselves, as "use" is in "use case"."""
_METAL = _set(
    """pipe pipes paint poisoning pencil pencils weight weights acid shot ore exposure levels
    balloon oxide crystal free contamination"""
)
_FISH = _set("fish fishing caught catch lake river sea striped grilled largemouth")
_TINY = _set("amount amounts detail details particle particles quantity quantities trace traces")


class _Context:
    def __init__(self, words: Sequence[str], at: int) -> None:
        self.word = words[at].lower()
        self.earlier = [each.lower() for each in words[max(0, at - 12) : at]]
        self.later = [each.lower() for each in words[at + 1 : at + 13]]
        before = self.earlier.copy()
        while before and (before[-1] in _ADVERBS or _is_adverb(before[-1])):
            before.pop()
        self.follows_adverb = len(before) < len(self.earlier)
        self.before_previous, self.previous = ["", "", *before][-2:]
        self.next, self.after_next = [*self.later, "", ""][:2]
        # In a question, the auxiliary comes before the subject.
        is_inverted = self.previous in _PRONOUNS and self.before_previous in _MODALS | _HAVE | _BE
        self.auxiliary = self.before_previous if is_inverted else self.previous

    @property
    def follows_modal(self) -> bool:
        is_caused = self.previous in _OBJECTS and self.before_previous in ("let", "help", "helps")
        return is_caused or self.auxiliary in _MODALS or self.previous.endswith(("'ll", "'d"))

    @property
    def follows_be(self) -> bool:
        return self.auxiliary in _BE or self.previous.endswith("'re")

    @property
    def follows_determiner(self) -> bool:
        is_possessive = self.previous.endswith("'s") and self.previous not in _BE | _MODALS
        return is_possessive or self.previous in _DETERMINERS | _PREPOSITIONS

    @property
    def follows_subject(self) -> bool:
        if self.word.endswith("s"):
            is_noun = _is_content(self.previous) and self.follows_adverb
            return is_noun or self.previous in _SINGULAR_SUBJECTS
        is_plural = _is_content(self.previous) and self.previous.endswith("s")
        return self.previous in _PLURAL_SUBJECTS or (
            is_plural and not self.previous.endswith(("ss", "us", "'s")) and self.next != "of"
        )

    @property
    def has_object(self) -> bool:
        is_in_noun_phrase = self.before_previous in ("a", "an") and not self.word.endswith("s")
        return self.next in _DETERMINERS | _OBJECTS and not is_in_noun_phrase

    @property
    def is_verb(self) -> bool:
        if self.follows_modal or self.follows_subject:
            return True
        if self.follows_determiner or self.follows_be:
            return self.previous == "this" and self.word.endswith("s") and self.has_object
        return self.has_object

    def mentions(self, words: frozenset[str]) -> bool:
        return not words.isdisjoint([*self.earlier, *self.later])


def choose(words: Sequence[str], at: int) -> tuple[str, Tags]:
    """The spelling to look up for `words[at]`, and its tags. `words` includes punctuation."""
    it = _Context(words, at)
    if it.word == "lead" and _is_metal(it):
        return "led", ()
    if it.word == "resume" and it.follows_determiner:
        return "résumé", ()
    if it.word.endswith(("houses", "mouths")):  # These plurals are voiced, as the verbs are.
        return words[at], ("VERB",)
    rule = _RULES.get(it.word, _by_grammar)
    return words[at], rule(it)


def _by_grammar(it: _Context) -> Tags:
    if it.is_verb:
        return ("VERB",)
    if it.follows_be or it.previous in ("very", "so", "too", "more", "quite"):
        return ("ADJ",) if it.word in _ADJECTIVES | {"content"} else ("ADJ", "NOUN")
    if it.word in _ADJECTIVES:
        is_noun = it.previous in ("a", "an", "the") and not _is_content(it.next)
        return ("NOUN",) if is_noun else ("ADJ",)
    if not _is_content(it.previous) and not it.follows_determiner and it.previous not in _HAVE:
        # It starts a clause, as an imperative or as the subject.
        is_subject = it.next in _BE | _HAVE | _MODALS - {"to"} or it.next == "of"
        return ("NOUN",) if is_subject or it.word.endswith("s") or it.word == "content" else ()
    return ("ADJ", "NOUN") if _is_content(it.next) else ("NOUN",)


def _read(it: _Context) -> Tags:
    if it.auxiliary in _HAVE or it.follows_be or it.previous.endswith("'ve"):
        return ("VBN",)
    if it.follows_modal or it.follows_determiner or not it.previous[-1:].isalpha():
        return ()
    if it.previous in ("and", "or") and it.mentions(_MODALS):
        return ()
    is_singular = it.previous not in ("and", "or", "that") and not it.follows_subject
    is_past = it.mentions(_PAST) or any(
        each.endswith("ed") and not each.endswith("eed") for each in it.earlier
    )
    return ("VBD",) if is_singular or is_past else ()


def _used(it: _Context) -> Tags:
    """Tells "used to live" and "is used to it" from "is used to cut"."""
    is_accustomed = it.after_next.endswith("ing") or it.after_next in _DETERMINERS | _OBJECTS
    is_passive = it.follows_be and not it.previous.startswith(("get", "got")) and not is_accustomed
    is_passive = is_passive or it.before_previous in ("a", "an")  # "A knife used to cut bread".
    return ("VBD",) if it.next == "to" and not is_passive else ()


def _live(it: _Context) -> Tags:
    is_placed = it.next in _PREPOSITIONS - {"of", "from"} or it.next in (
        "here",
        "there",
        "alone",
        "near",
    )
    is_counted = it.previous in _set("save saves saved saving lost cost human daily go goes went")
    is_noun = it.follows_determiner or it.follows_be or is_counted
    is_broadcast = it.previous.endswith("ed") or it.previous in ("broadcast", "streaming")
    return ("VERB",) if it.is_verb or (is_placed and not is_noun and not is_broadcast) else ()


def _verb_with_particle(it: _Context) -> Tags:
    """For "wind", "wound" and the like, which are far more often nouns."""
    goes_on = it.next in _PARTICLES or it.next in _set("its their into apart open out")
    is_noun = it.follows_determiner or it.before_previous in _DETERMINERS
    if it.word == "wound":  # "To wound" is said as the noun is.
        is_past = it.previous in _PRONOUNS | _BE | _HAVE or (goes_on and not it.follows_determiner)
        return ("VBD",) if is_past and not it.follows_modal else ()
    is_past = it.word == "dove" and (it.previous in _PRONOUNS or it.next == "into")
    return ("VERB",) if it.is_verb or is_past or (goes_on and not is_noun) else ()


def _tear(it: _Context) -> Tags:
    is_rip = it.earlier[-2:] == ["wear", "and"] or (it.word == "tear" and it.next == "in")
    return ("VERB",) if is_rip and "eye" not in it.later else _verb_with_particle(it)


def _bow(it: _Context) -> Tags:
    is_bend = it.before_previous in ("take", "takes", "took") or it.mentions(
        _set("ship boat stern")
    )
    return ("VERB",) if is_bend else _verb_with_particle(it)


def _that(it: _Context) -> Tags:
    is_pointing = it.previous in _PREPOSITIONS or not it.previous.isalpha() or not it.next.isalpha()
    return ("DT",) if is_pointing else ()


def _is_metal(it: _Context) -> bool:
    is_substance = it.previous in ("contain", "contains", "molten") or (
        it.previous in ("of", "as", "with") and not _is_content(it.next)
    )
    has_company = it.mentions(_set("mercury zinc copper cadmium arsenic metal metals toxic"))
    is_verb = it.follows_modal or it.next == "to"
    return not is_verb and (it.next in _METAL or is_substance or has_company)


def _is_adverb(word: str) -> bool:
    return word.endswith("ly") and word not in _set("family daily early only supply monthly july")


def _is_content(word: str) -> bool:
    return word[:1].isalnum() and word not in _FUNCTION_WORDS


_RULES: dict[str, Callable[[_Context], Tags]] = {
    **dict.fromkeys(("read", "reread", "re-read"), _read),
    **dict.fromkeys(("live", "lives"), _live),
    **dict.fromkeys(("wind", "winds", "wound", "dove"), _verb_with_particle),
    **dict.fromkeys(("tear", "tears"), _tear),
    **dict.fromkeys(("bow", "bows"), _bow),
    "used": _used,
    "that": _that,
    "bass": lambda it: () if it.mentions(_FISH) else ("ADJ",),
    "minute": lambda it: ("ADJ",) if it.next in _TINY else (),
    "learned": lambda it: ("ADJ",) if it.previous in ("a", "the", "my", "very") else (),
    "arithmetic": lambda it: ("ADJ",) if it.next in ("mean", "progression") else (),
    **dict.fromkeys(("arsenic", "inside"), lambda _: ()),
}
