"""The words that show where a phrase begins, for choosing the breaks in subtitles."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FunctionWords:
    """All in lower case. A word of any of the first three kinds belongs with the next word."""

    conjunctions: frozenset[str] = frozenset()
    """With the relative pronouns: they begin a clause."""
    prepositions: frozenset[str] = frozenset()
    leading: frozenset[str] = frozenset()
    """Determiners, subject pronouns, auxiliaries, titles and degree adverbs."""
    trailing: frozenset[str] = frozenset()
    """They belong with the word before."""
    pairs: frozenset[str] = frozenset()
    """Set phrases, with `_` between their two words."""

    def leads(self, word: str) -> bool:
        return word in self.leading or word in self.prepositions or word in self.conjunctions


def _lists(*texts: str) -> FunctionWords:
    return FunctionWords(*(frozenset(text.split()) for text in texts))


_LANGUAGES = {
    "en": _lists(
        """and or but nor so because if unless although though whether while whereas when whenever
        where until since that which who whom whose what why how as than""",
        """about above across after against along among around at before behind below beside between
        beyond by despite during except for from in inside into near of on onto over per through
        throughout to toward towards under upon via with within without""",
        """a an the my your his our their its this these those every each any some no another such
        i we he she they you i'm i'd i'll i've we're we'd we'll we've you're you'd you'll you've
        he's he'd he'll she's she'd she'll they're they'd they'll they've it's that's there's let's
        am is are was were be been being have has had do does did can could will would shall should
        may might must cannot can't couldn't won't wouldn't shouldn't don't doesn't didn't isn't
        aren't wasn't weren't haven't hasn't hadn't not gonna wanna very quite more most
        mr mrs ms miss mister dr prof st""",
        "me him us them up out off down away ago not o'clock percent myself himself herself itself "
        "yourself ourselves themselves",
        """you_know i_mean i_think you_see thank_you of_course kind_of sort_of lot_of lots_of out_of
        instead_of because_of as_well well_as such_as as_if as_though so_that even_if even_though
        rather_than more_than less_than each_other one_another no_one at_least at_all all_right
        in_fact for_example for_instance going_to have_to has_to had_to used_to want_to able_to
        according_to due_to next_to order_to right_now there_is there_are there_was there_were
        it_is it_was all_the""",
    ),
    "de": _lists(
        "und oder aber denn sondern dass weil wenn ob obwohl als wie während bevor nachdem damit",
        "in im ins an am auf aus bei beim mit nach von vom zu zum zur für durch gegen ohne um über "
        "unter vor hinter neben zwischen seit bis wegen",
        """der die das den dem des ein eine einen einem einer eines kein keine keinen mein meine
        meinen dein deine seine seinen ihre ihren unser unsere dieser diese dieses diesen diesem
        jeder jede jedes sehr herr frau dr""",
        "sich uhr prozent",
        "zum_beispiel vor_allem weißt_du nicht_nur vielen_dank",
    ),
    "es": _lists(
        "y e o u pero sino ni que porque si aunque cuando mientras donde como quien",
        "a al de del en con sin por para sobre entre desde hasta hacia contra según durante",
        """el la los las lo un una unos unas mi mis tu tus su sus nuestro nuestra este esta estos
        estas ese esa esos esas cada me te se nos le les no muy más he has ha hemos han había
        señor señora sr sra""",
        "",
        "o_sea sin_embargo por_favor por_ejemplo es_decir ya_que para_que lo_que",
    ),
    "fr": _lists(
        "et ou mais donc car ni que qui dont où si quand lorsque comme puisque parce",
        "à au aux de du des en dans sur sous avec sans pour par chez vers entre depuis pendant",
        """le la les un une mon ma mes ton ta tes son sa ses notre nos votre vos leur leurs ce cet
        cette ces chaque je tu il elle on nous vous ils elles ne me te se y très a ont est sont
        j'ai c'est d'un d'une qu'il monsieur madame""",
        "pas",
        "tu_sais vous_savez en_fait parce_que bien_sûr par_exemple",
    ),
    "it": _lists(
        "e ed o ma però che perché se quando mentre dove come",
        """di a da in con su per tra fra del dello della dei degli delle al allo alla ai agli alle
        dal dalla dai nel nello nella nei nelle sul sulla""",
        """il lo la i gli le un uno una mio mia tuo tua suo sua nostro nostra questo questa quel
        ogni mi ti si ci vi non molto più ho ha hanno è sono signor signora""",
        "",
        "per_esempio per_favore",
    ),
    "nl": _lists(
        "en of maar want dat omdat als toen terwijl hoewel",
        "in op aan van met voor naar bij uit over door om tot tegen zonder tussen te",
        "de het een mijn jouw onze hun deze die dit elke geen heel meneer mevrouw",
        "zich procent",
        "weet_je dank_je dank_u",
    ),
    "pt": _lists(
        "e ou mas nem que porque se embora quando enquanto onde como",
        "de do da dos das em no na nos nas ao à aos às com sem por pelo pela para sobre entre até",
        """o a os as um uma uns umas meu minha seu sua seus suas nosso nossa este esta esse essa
        cada me te não muito mais senhor senhora""",
        "",
        "ou_seja por_favor por_exemplo",
    ),
    "ru": _lists(
        "и а но или что чтобы если когда хотя потому как где который которая которое которые",
        "в во на с со к ко по о об от до из у за над под при про для без через после перед между",
        "не ни я мы ты вы он она они мой моя ваш ваша наш наша этот эта эти очень",
        "ли же бы",
        "потому_что так_как то_есть",
    ),
    "zh": _lists(
        "但 但是 而且 并 或 因为 所以 如果 虽然 因為 雖然",
        "在 把 被 从 向 对 与 和 给 于 從 對 與 給 於",
        "不 很 这 那 每 這",
        "的 了 着 过 们 吗 呢 吧 著 過 們 嗎",
    ),
}


def function_words(language: str) -> FunctionWords:
    return _LANGUAGES.get(language, FunctionWords())


def likeliest_language(words: Sequence[str]) -> str:
    """The one whose lists have most of the `words`, for a text that comes with no language."""
    return max(_LANGUAGES, key=lambda language: sum(map(_LANGUAGES[language].leads, words)))
