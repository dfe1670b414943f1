"""French and Spanish: an ordinal's suffix shows its gender, and most days are cardinals."""

from voxfleet_gateway.tts.frontend.normalisation.multilingual.grammar import Grammar, after
from voxfleet_gateway.tts.frontend.normalisation.numbers import DAY, MONTH, spell_out
from voxfleet_gateway.tts.frontend.normalisation.units import table

_SLASHED_DATE = rf"(?=\d\d/|\d/\d\d){DAY}/{MONTH}"
"""Not "3/4", which may be a fraction."""


class French(Grammar):
    language = "fr"

    ordinal_pattern = (
        r"(?:(?P<number>\d{1,4}|[IVX]{2,6}|[VX](?=\S+ \p{L}))(?:[eᵉ]|i?[èe]me)s?"
        r"|(?P<number>[1I])(?:ers?|ᵉʳ|(?<=1)res?|ères?|ʳᵉ))(?!\w)"
    )
    ordinal_forms = ((r"\w(?:è?re|ʳᵉ)", "feminine"), ("", "masculine"))
    rulers = """
        Louis Henri Charles François Philippe Napoléon [ÉE]li[sz]abeth Catherine Benoît Paul Jean
        Pie Léon Guillaume Nicolas Albert Léopold Édouard George Mohammed Ramsès
    """
    ruler_forms = ((r"(?<=beth |ine )", "feminine"),)

    day_mark = "(?:er|ᵉʳ)?"
    day_range = "au"
    short_date = after("le du au") + _SLASHED_DATE
    time_pattern = r"(?P<hour>2[0-4]|[01]?\d) ?h(?: ?(?P<minute>[0-5]\d)(?: ?min)?)?(?!\w)"
    hour_word = "heures?|h"

    feminine_unit = r"\w*(?:heure|minute|seconde|semaine|livre|calorie|once|roupie|cuillère)"
    scales = table("""
        k = mille, mille; M million millions = million, millions
        Md Mds milliard milliards = milliard, milliards
    """)
    decimal_mark = "virgule"
    score = "à"
    conjunction = "et"
    times = "fois"
    per_word = "par"

    def ordinal(self, number: int, form: str) -> str:
        return spell_out("fr", number, f"ordinal-{form or 'masculine'}")

    def day(self, number: int, form: str) -> str:
        return self.ordinal(1, form) if number == 1 else self.cardinal(number)

    ruler = day

    def clock(self, hour: int, minute: int, case: str) -> str:
        words = f"{self.cardinal(hour, 'feminine')} heure{'s' * (hour > 1)}"
        return f"{words} {self.cardinal(minute, 'feminine')}" if minute else words

    def denominator(self, above: int, below: int) -> str:
        name = {2: "demi", 3: "tiers", 4: "quart"}.get(below) or self.ordinal(below, "")
        return name + "s" * (above > 1 and below != 3)

    def scaled(self, scale: str, name: str) -> str:
        joint = "" if scale == "mille" else "d'" if name[0] in "aeiou" else "de "
        return f"{scale} {joint}{name}"


class Spanish(Grammar):
    language = "es"

    ordinal_pattern = (
        r"(?:(?P<number>\d{1,4})(?:\.?[ºª](?! ?[CF]\b)|\.°|\.?(?:er|ᵉʳ)|[rdtvnm][oa])"
        r"|(?<=\b(?:[Ss]iglos?|s\.) (?:[IVX]+(?: y | al |[-–]))?)(?P<number>[IVX]{1,6}))(?!\w)"
    )
    ordinal_forms = (
        ("[IVX]", "century"),
        (r"\d+\.?(?:ª|\wa)", "feminine"),
        (r"\d+\.?(?:er|ᵉʳ)|\d*[13]\.?[º°] (?!(?:del|con|por)\b)\p{Ll}{3}", "masculine-adjective"),
    )
    rulers = """
        Felipe Carlos Alfonso Fernando Isabel Juana Juan Pablo Luis Enrique Benedicto León Pío
        Pedro Jaime Napoleón Catalina Jorge Guillermo
    """
    ruler_forms = ((after("Isabel Juana Catalina"), "feminine"),)

    day_mark = r"(?:\.?[º°])?"
    day_range = "al"
    date_joint = " de "
    short_date = after("el del al") + _SLASHED_DATE
    time_pattern = r"(?<=\blas? )(?P<hour>2[0-4]|[01]?\d)\.(?P<minute>[0-5]\d)(?!\d)"
    hour_word = "horas?|hrs|hs|h"

    feminine_unit = r"(?!día)\w+as?\b"
    scales = table("k mil = mil, mil; M mill millón millones = millón, millones")
    decimal_mark = "coma"
    price = "{} con {}"
    score = "a"
    conjunction = "y"
    times = "veces"
    per_word = "por"

    def ordinal(self, number: int, form: str) -> str:
        if form == "century":
            return self.ruler(number, "")
        return spell_out("es", number, f"ordinal-{form or 'masculine'}")

    def day(self, number: int, form: str) -> str:
        return self.ordinal(1, "") if number == 1 else self.cardinal(number)

    def ruler(self, number: int, form: str) -> str:
        return self.ordinal(number, form) if number <= 10 else self.cardinal(number)

    def clock(self, hour: int, minute: int, case: str) -> str:
        words = self.cardinal(hour, "feminine")
        return f"{words} y {self.cardinal(minute)}" if minute else words + " horas" * (hour != 1)

    def denominator(self, above: int, below: int) -> str:
        return ({2: "medio", 3: "tercio"}.get(below) or self.ordinal(below, "")) + "s" * (above > 1)

    def scaled(self, scale: str, name: str) -> str:
        return f"{scale} {name}" if scale == "mil" else f"{scale} de {name}"
