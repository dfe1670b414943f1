"""Russian: a number's case comes from its suffix, the preposition before it or the noun after it.

The form of an ordinal is the ending of an adjective.
"""

from collections.abc import Callable
from decimal import Decimal

import regex

from voxfleet_gateway.tts.frontend.normalisation.multilingual.grammar import Grammar, after
from voxfleet_gateway.tts.frontend.normalisation.numbers import DASH, DAY, MONTH, spell_out
from voxfleet_gateway.tts.frontend.normalisation.units import table

_EARLIER = r" (?:[\dIVX]+(?:-\p{L}+)?(?: и | или | ?[-–—] ?))?"
"""The first of two ordinals that share a preposition."""
_LATER = r"[\dIVX]+(?: ?[-–—] ?[\dIVX]+| и [\dIVX]+)? ?"
_GENITIVE = "до от около более менее свыше из без после больше меньше выше ниже порядка для"
_LOCATIVE = after("в во на о об при", _EARLIER)
_DATIVE = after("к ко", _EARLIER)
_INSTRUMENTAL = after("перед между над", _EARLIER) + r"|(?<=(?i:поздравля\w+|^ *)(?: \w+)? с )"
_SIGNED = r" (?:[^\p{L}\d ]+ ?)?"
_STRESSED_STEMS = ("нулев", "втор", "шест", "седьм", "восьм", "сороков")
_PERIODS = ("секунда", "минута", "час", "день", "неделя", "месяц", "год")
_YEAR_NOUNS = {"ый": "год", "ого": "года", "ым": "годом", "ому": "году", "ом": "году"}
_FROM = regex.compile(r"(?ri)\b(?:от|со?) \W*$")


def _suffix(letters: str) -> str:
    return rf"(?=\d+-(?:{letters})\b)"


def _noun(forms: str) -> str:
    return rf"(?={_LATER}(?:год|век)(?:{forms})\b)"


def _ends_in_one(count: Decimal | int) -> bool:
    return count % 10 == 1 and count % 100 != 11


class Russian(Grammar):
    language = "ru"

    year_forms = (
        (_noun(""), "ый"),
        (_DATIVE, "ому"),
        (_noun("а|ов"), "ого"),
        (_noun("у|е|ах"), "ом"),
        (after("на за по про", _EARLIER), "ый"),
        (_LOCATIVE, "ом"),
        (f"{_INSTRUMENTAL}|{_noun('ом|ами')}", "ым"),
        (r"(?<=\p{L} )", "ого"),
        ("", "ый"),
    )
    # On two, three and four, the suffix of the genitive plural marks a cardinal.
    ordinal_pattern = (
        r"(?P<number>\d{1,4})-(?!(?<=(?<!\d)[234]-)х)"
        r"(?:[оеыи]?(?:го|му|й|м|х|е)|[аь]?я|[уь]?ю|ыми)(?!\w)"
        rf"|(?={_LATER}(?:век|столети|вв?\.))(?P<number>[IVX]{{1,6}})(?!\w)"
        r"(?P<word> в(?=\.)(?:\.(?=,| \P{Lu}))?)?"
    )
    ordinal_forms = (
        (_suffix("[ое]?го"), "ого"),
        (_suffix("[ое]?му"), "ому"),
        (_suffix("[аь]?я"), "ая"),
        (_suffix("[уь]?ю"), "ую"),
        (_suffix("[ыи]?х"), "ых"),
        (_suffix("ыми"), "ыми"),
        (rf"{_suffix('ые')}|\d*0-е(?! \p{{L}}+[оея]\b)|\d+-е \p{{L}}+[ыи]\b", "ые"),
        (_suffix("о?е"), "ое"),
        (f"{_suffix('[ое]м')}|{_LOCATIVE}{_suffix('м')}", "ом"),
        (_suffix("[ыи]?м"), "ым"),
        (rf"{_suffix('[ое]й')}|\d+-й \p{{L}}+(?:[еиы]|ой|ей)\b|(?<=ла )\d+-й(?! \p{{L}})", "ой"),
        (_suffix("[ыи]?й"), "ый"),
        *year_forms,
    )
    rulers = r"""
        П[её]тр\w* Пав(?:ел|л\w+) Никола\w+ Александр\w* Иван\w* Екатерин\w+ Елизавет\w+ Карл\w*
        Людовик\w* Генрих\w* Фридрих\w* Васили\w+ Вильгельм\w*
    """
    ruler_forms = (
        (r"(?<=(?:ин|ет)а )", "ая"),
        (r"(?<=(?:ин|ет)у )", "ую"),
        (r"(?<=(?:ин|ет)(?:[ые]|ой) )", "ой"),
        (r"(?<=[ая] )", "ого"),
        (r"(?<=[ую] )", "ому"),
        (r"(?<=[ое]м )", "ым"),
        (r"(?<=[еи] )", "ом"),
        ("", "ый"),
    )

    day_forms = (
        (_DATIVE, "ому"),
        (_INSTRUMENTAL, "ым"),
        (after("по на за про", _EARLIER), "ое"),
        # A date that is the subject, and not the time of something.
        (after("сегодня завтра дата", ":? (?:[-–—] )?") + r"(?![^.]* \d\d?:\d\d)", "ое"),
        (r"(?<=^\W*)\S+(?: \p{L}+)?(?: \d+(?: года| г\.)?)?(?:\W*$| [-–—] )", "ое"),
        ("", "ого"),
    )
    day_mark = "(?:-(?:го|е|му))?"
    day_range = "—"
    short_date = (
        rf"{after('до с по на от')}(?=\d\d\.\d\d(?! ?[%\p{{Sc}}]| (?:до|руб|ч))){DAY}\.{MONTH}"
    )
    # The abbreviation keeps a full stop that may end the sentence, unless that has just begun.
    year_word = r"(?: ?(?:года\b|г\b(?:\.(?=[,;)]| \P{Lu})|(?<=^\W*\w+ \S+ ?г)\.(?= \w))?))?"
    year_pattern = (
        rf"(?=1\d|20)(?P<year>\d{{4}})(?:{DASH}(?P<year>\d{{4}}))?"
        r"(?:(?= год| (?:по|и) \d{4} г)|(?= ?гг?\.)(?<!\b(?:весом|вес|массой) .*)"
        rf"(?P<word> ?гг(?:\.(?=,| \P{{Lu}}))?|{year_word}))"
    )
    hour_word = "ч"

    cases = (
        (after(_GENITIVE, _SIGNED), "-genitive"),
        (after("с со") + r"(?:\S+(?: \S+)? до |\d\d?:)", "-genitive"),
        (after("к ко", _SIGNED), "-dative"),
        (after("при о об", _SIGNED), "-locative"),
    )
    range_case = "-genitive"
    feminine_unit = (
        r"\w*(?:минут|секунд|недел|тонн|калори|тысяч|мил[яиье]|гривн|гривен|иен|рупи|унци)|.* лож"
    )
    scales = table("""
        тыс = тысяча, тысячи, тысяч; млн = миллион, миллиона, миллионов
        млрд = миллиард, миллиарда, миллиардов; трлн = триллион, триллиона, триллионов
    """)
    decimal_mark = "запятая"
    price = None
    score = ""
    conjunction = "и"
    fraction_gender = "feminine"
    per_word = "на"

    def ordinal(self, number: int, form: str) -> str:
        stem = self._masculine_ordinal(number).removeprefix("одна ")[:-2]
        if stem.endswith("трет"):
            soft = {"ый": "ий", "ая": "ья", "ое": "ье", "ую": "ью", "ые": "ьи"}.get(form)
            return stem + (soft or "ь" + {"о": "е", "ы": "и"}[form[0]] + form[1:])
        ending = "ой" if form == "ый" and stem.endswith(_STRESSED_STEMS) else form
        return stem.replace("четверт", "четвёрт") + ending

    def century(self, form: str) -> str:
        return {"ый": "век", "ого": "века", "ому": "веку", "ым": "веком"}.get(form, "веке")

    def _masculine_ordinal(self, number: int) -> str:
        """CLDR's rules give the cardinal for round hundreds and thousands."""
        thousands, rest = divmod(number, 1000)
        if number % 100 or not number:
            return spell_out("ru", number, "ordinal-masculine")
        if not rest:
            return self.cardinal(thousands, case="-genitive") * (thousands > 1) + "тысячный"
        hundreds = self.cardinal(rest, case="-genitive").replace("ста", "сот") + "ый"
        return f"{self.cardinal(number - rest)} {hundreds}" if thousands else hundreds

    def clock(self, hour: int, minute: int, case: str) -> str:
        minutes = "ноль " * (minute < 10) + self.cardinal(minute, case=case)
        return f"{self.cardinal(hour, case=case)} {minutes if minute else 'ноль-ноль'}"

    def denominator(self, above: int, below: int) -> str:
        return self.ordinal(below, "ая" if above == 1 else "ых")

    def decimal(self, whole: int, decimals: str, case: str) -> str:
        """As in "three wholes, five tenths"."""
        if len(decimals) > 3:
            return super().decimal(whole, decimals, case)
        one, many = ("ой" if case else "ая"), ("ым" if case == "-dative" else "ых")
        parts = (whole, "цел"), (int(decimals), ("десят", "сот", "тысячн")[len(decimals) - 1])
        return " ".join(
            f"{self.cardinal(count, 'feminine', case)} {stem}{one if _ends_in_one(count) else many}"
            for count, stem in parts
        )

    def year_of_date(self, year: int) -> str:
        return self.years([year], "ого", has_word=True)

    def years(self, years: list[int], form: str, has_word: bool) -> str:
        words = " — ".join(self.ordinal(year, form) for year in years)
        return f"{words} {_YEAR_NOUNS[form]}" if has_word else words

    def counted(self, name: Callable[[Decimal], str], count: Decimal, case: str) -> str:
        """After two, a noun has its genitive singular, and after five its genitive plural."""
        if not case or count % 1:
            return name(count)
        if case == "-genitive":
            return name(Decimal(2 if _ends_in_one(count) else 5))
        if _ends_in_one(count):
            endings = {"а": "у", "я": "ю"} if case == "-dative" else {}
            return regex.sub(r"[аяы]\b", lambda m: endings.get(m[0], "е"), name(Decimal(2)), 1)
        last = "м" if case == "-dative" else "х"
        return regex.sub(r"[аяы]\b", lambda m: m[0].replace("ы", "а") + last, name(Decimal(2)), 1)

    def per(self, unit: str) -> str:
        accusative = unit[:-1] + {"а": "у", "я": "ю"}.get(unit[-1], unit[-1])
        return f"{'в' if unit in _PERIODS else self.per_word} {accusative}"

    def range_start(self, before: str, is_time: bool) -> str:
        return "" if _FROM.search(before) else "с " if is_time else "от "
