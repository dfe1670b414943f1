"""Language identification for text: by script, and then by stop words."""

import functools
from collections import Counter
from collections.abc import Sequence, Set

import regex
from babel import Locale
from babel.core import get_global

from voxfleet_shared.text import scripts_of

_WORD = regex.compile(r"(?<![\w.'’])[\p{L}\p{M}]++(?!\.?\w)")
"""Not the letters of "e.g.", nor the endings of "it's" and "1990s"."""
LONE_GREEK_LETTER = regex.compile(r"(?<!\p{Greek})[\p{Greek}µ\u2126](?!\p{Greek})")
"""A symbol, as in "95 µm" or "α = 0.05", which says nothing of a sentence's script."""
_SAMPLE_CHARACTERS = 2000
_SYLLABIC = ("Han", "Kana", "Hangul")
# Where the Unicode database's name for a script is not the one that `scripts_of` gives.
_SCRIPTS = {
    "Beng": {"Bengali"},
    "Hans": {"Han"},
    "Hant": {"Han"},
    "Jpan": {"Han", "Kana"},
    "Kore": {"Hangul"},
    "Orya": {"Oriya"},
}
_ALSO_IN_LATIN = ("sr",)

# Per language: the letters that set it apart within its script, and its stop words. A word is
# listed under every language in which it is common, so that it favours none of them.
_PROFILES = {
    "en": (
        "",
        "the of and to a in is it that was for on are with as i he she we they you at be this "
        "have has had from or by not but what were when your can there an which do how their if "
        "will would about my me his her our been no so am per than who please only just",
    ),
    "ca": ("àçèéíïòóú", "el la els les de del i que és amb per una un en no a al però això"),
    "cs": ("áčďéěíňřšťůýž", "a je se na v že to s z do jsem jsou ale jak pro by není jako"),
    "da": ("æøå", "og i at det er en til på af for med ikke jeg har den hvad mig noget"),
    "de": (
        "äöüß",
        "der die das und ist nicht ich sie es ein eine zu den dem mit von auf für im in am an um "
        "was wie wir sind hat so will auch bei nach aus uhr prozent kostet",
    ),
    "es": (
        "áéíñóú",
        "el la los las de del y que en es un una por con para no se su a al me lo como está muy "
        "tengo hay hola gracias",
    ),
    "fi": ("äö", "ja on ei se että oli hän mutta kun niin ovat minä tämä mitä"),
    "fr": (
        "àâçèéêëîïôùûœ",
        "le la les de des du et est un une que qui en dans pour pas je j ai il elle nous vous ce "
        "sur avec au a à on me sont ans bonjour merci",
    ),
    "hu": ("áéíóöőúüű", "a az és hogy nem is egy van meg de ez volt csak"),
    "id": ("", "yang dan di ini itu dengan untuk tidak dari ke saya ada adalah"),
    "it": (
        "àèéìòù",
        "il lo la le gli i di del della e è che un una in per non con sono a ho ha mi si questo "
        "alle ciao grazie",
    ),
    "nl": ("ëï", "de het een en van is in dat niet ik op te zijn met voor je we was er hij of"),
    "no": ("æøå", "og i at det er en til på av for med ikke jeg har den hva meg noe å"),
    "pl": ("ąćęłńóśźż", "i w na z nie się to jest że do jak ale co po a"),
    "pt": (
        "áâãàçéêíóôõú",
        "o a os as de do da e é que em um uma não para com no na por se eu você está tem olá",
    ),
    "ro": ("ăâîșț", "și de în la este un o cu nu pe că care a din pentru sunt are"),
    "sk": ("áäčďéíĺľňôŕšťýž", "a je sa na v že to s z do som sú ale ako pre nie"),
    "sv": ("åäö", "och i att det är en till på av för med inte jag har den ett som"),
    "tr": ("çğıöşü", "bir ve bu da de için ile çok ne ben değil var"),
    "vi": ("ăđơưạảấầậắếềểệịọốồộớờợụủứừữ", "và là của có không tôi một được"),
    "bg": ("ъ", "и в на не е да се за от че това са съм"),
    "kk": ("әғқңөұүһі", "және бұл мен бір үшін"),
    "ru": ("ёыэ", "и в на не что я с он как это по но вы за от"),
    "sr": ("ђјљњћџčćđšž", "и у на не је да се за су i u na je da se za su"),
    "uk": ("ґєії", "і в у на не що я з він як це та ви за"),
    "ar": ("ةكيى", "في من على أن إلى هذا ما لا"),
    "fa": ("پچژکگی", "و در به از که این است را من"),
    "ur": ("ٹڈڑںھہے", "کے میں کی ہے اور سے کا"),
    "hi": ("", "है के में की और से का हैं को नहीं"),
    "mr": ("ळ", "आहे आणि या हे मी नाही"),
    "ne": ("", "छ र हो छन् पनि यो मा"),
}
_LETTERS = {language: frozenset(letters) for language, (letters, _) in _PROFILES.items()}
STOP_WORDS = {language: frozenset(words.split()) for language, (_, words) in _PROFILES.items()}


def primary_code(tag: str) -> str:
    """The "pt" of "pt-BR" or "pt_BR"."""
    return tag.lower().replace("_", "-").partition("-")[0]


@functools.lru_cache(maxsize=1024)
def scripts_for(language_code: str) -> Set[str]:
    """The scripts that a language is written in, as `scripts_of` names them. Empty if unknown."""
    code = primary_code(language_code)
    if not (likely := get_global("likely_subtags").get(code)):
        return set()
    script = likely.split("_")[1]
    names = _SCRIPTS.get(script) or {Locale("en").scripts.get(script, script).split()[0]}
    return names | ({"Latin"} if code in _ALSO_IN_LATIN else set())


def main_script(scripts: Counter[str]) -> str | None:
    """A syllable outweighs a few letters, and any kana make the Han around them Japanese."""
    weights = Counter({name: n * (4 if name in _SYLLABIC else 1) for name, n in scripts.items()})
    if weights["Kana"]:
        weights["Kana"] += weights.pop("Han", 0)
    return max(weights, key=weights.__getitem__, default=None)


def guess_language(text: str, candidates: Sequence[str]) -> str | None:
    """The likeliest of the candidates written in the text's script. A tie goes to the earliest."""
    return next(iter(_likeliest(text, candidates)), None)


def detect_language(text: str, candidates: Sequence[str]) -> str | None:
    """As `guess_language`, but None for a tie, unless it is between regions of one language."""
    likeliest = _likeliest(text, candidates)
    return likeliest[0] if len(set(map(primary_code, likeliest))) == 1 else None


def _likeliest(text: str, candidates: Sequence[str]) -> list[str]:
    script = main_script(scripts_of(text))
    eligible = [each for each in candidates if script in scripts_for(each)]
    if script == "Han":
        eligible = [each for each in eligible if "Kana" not in scripts_for(each)] or eligible
    scores = stop_word_scores(text[:_SAMPLE_CHARACTERS])
    ranks = {each: scores.get(primary_code(each), 0) for each in eligible}
    best = max(ranks.values(), default=0)
    return [each for each in eligible if ranks[each] == best]


def english_lead(text: str) -> float:
    """English's score minus the best other language's, in stop words."""
    scores = stop_word_scores(text)
    return scores.pop("en") - max(scores.values())


def stop_word_scores(text: str) -> dict[str, float]:
    """By language: its stop words in the text, and half a point for a word with its letters."""
    words = Counter(_WORD.findall(text.lower()))
    # A lone letter may be a label or a unit, and names carry their accents abroad.
    weights = {word: count / 2 if len(word) == 1 else count for word, count in words.items()}
    accented = [word for word in words if not word.isascii()]
    return {
        language: sum(weights[word] for word in common.intersection(words))
        + sum(words[word] / 2 for word in accented if not _LETTERS[language].isdisjoint(word))
        for language, common in STOP_WORDS.items()
    }
