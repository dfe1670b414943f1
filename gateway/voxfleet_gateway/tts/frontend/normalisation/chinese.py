"""Mandarin text normalisation: numbers, amounts, dates and times."""

import dataclasses

import regex

from voxfleet_gateway.tts.frontend.aligned_text import AlignedText, Match
from voxfleet_gateway.tts.frontend.normalisation import numbers, signs, units
from voxfleet_gateway.tts.frontend.normalisation.numbers import AMOUNT, DASH, any_of, rule
from voxfleet_gateway.tts.frontend.normalisation.units import CURRENCIES

SPELL = numbers.NumberSpeller("zh", tuple("零一二三四五六七八九"), point="点", space="")
# On the telephone 1 is 幺, which cannot be misheard as 7.
_DIAL = dataclasses.replace(SPELL, digit_names=tuple("零幺二三四五六七八九"))

_NEEDS_RULES = regex.compile(r"[\p{N}\p{Sm}^*-]")
_MEASURE_WORDS = """
    个 個 位 名 人 只 隻 条 條 张 張 本 件 次 遍 天 周 週 年 岁 歲 点 點 种 種 家 台 辆 輛 杯 瓶 份
    双 雙 对 對 套 把 块 塊 元 毛 倍 斤 吨 米 秒 小时 小時 分钟 分鐘 公里 公斤 千 万 萬 亿 億
"""
_MEASURE = any_of(_MEASURE_WORDS.split()) + "(?![级級])"
_LEADING_TWO = regex.compile("^二(?=[千万亿])|(?<=[万亿])二(?=千)")
_TRAILING_ZEROS = regex.compile("(?:点零++|(?<=点.)零++)(?![一二三四五六七八九])")
_BEFORE_PHONE = r"(?:电话|電話|手机|手機|号码|號碼|热线|熱線|拨打|撥打|致电|致電)[是为為:： ]{0,2}"
_BEFORE_CODE = (
    r"(?:(?:验证|驗證|校验|密|代|编|編|取件|邀请|邀請)[码碼]|邮编|郵編|(?:编|編|单|單|账|帳|卡|尾|工|学|學)[号號])"
    r"[是为為:： ]{0,2}"
)
_DIGIT_GROUPS = rf"\d{{3,}}+(?: \d{{3,}}+)*(?!\.?\d|{_MEASURE})"
_SCORE = r"(\d{1,3}) ?[-–] ?(\d{1,3})(?![-.]?\d)"
_BEFORE_SCORE = r"(?:比分|比数|比數|战成|戰成|打成|战绩|戰績)[是为為:： ]{0,2}"
_AFTER_SCORE = (
    r" ?(?:[战戰获獲险險大完取]?[胜勝]|[击擊惜][败敗]|不[敌敵]|[领領]先|落[后後]|[战戰]平"
    r"|[负負]于|[输輸赢贏])"
)
_SHORT_DATE = rf"(?<![\d/.]){numbers.MONTH}/{numbers.DAY}(?![/.]?\d)"
_BEFORE_DAY = (
    r"(?:日期|生日|截至|截止|定[于於在]|(?:周|週|星期)[一二三四五六日天])[是为為:： ]{0,2}"
)
_AFTER_DAY = (
    r"(?:[日号號]|(?= ?(?:[上中下]午|[早晚]上|当天|當天|[(（]?(?:周|週|星期)[一二三四五六日天]"
    r"|之?前|起|[见見]|截止|[开開][会會始幕学學]|出[发發]|[发發]布|上[线線]|[举舉]行|放假|到期)))"
)
# "2020年前完成" has a date, so it takes a round number for 年前 to mean "years ago".
_SPAN_OF_YEARS = (
    r"(?<=距今|长达|長達|已有|历经|歷經|超过|超過)\d{4}(?=年)"
    r"|(?<!公元前?|\d)(?:\d{4}(?=年(?:的?[历歷]史(?!上)|之久|以上))"
    r"|\d\d00(?=年[以之]?前(?![后後]))|1[0-5]00(?=年(?:[以之]?[后後]|[来來])))"
)
_YEAR = r"(?:1\d|20)\d\d"
_SCALE = r"(?P<scale>[百千]?[万萬亿億]+|千)?"


def _quantity(written: str) -> str:
    """Two is 两 when it counts things, thousands included. 兆 is ambiguous, so it is 万亿."""
    words = SPELL.number(written)
    words = words.replace("兆", "万" if "亿" in words else "万亿")
    return _LEADING_TWO.sub("两", words)


def _count(written: str) -> str:
    return "两" if written == "2" else _quantity(written)


def _amount(match: Match, name: str) -> str:
    read = _quantity if name.endswith("{}") else _count
    amount = "到".join(read(end) for end in (match["low"], match["high"]) if end)
    return name.format(amount) if "{}" in name else amount + name


def _money(match: Match) -> str:
    name = CURRENCIES[match["currency"]].unit.chinese
    # "¥100元" names its currency twice.
    repeated = match.string.startswith(name, match.end())
    words = _amount(match, (match["scale"] or "") + ("" if repeated else name))
    return _TRAILING_ZEROS.sub("", words)


def _date(match: Match) -> str:
    return f"{SPELL.digits(match['year'])}年{_day(match)}"


def _day(match: Match) -> str:
    month, day = SPELL.whole(match["month"]), SPELL.whole(match["day"])
    return f"{month}月{day}日"


def _years(match: Match) -> str:
    return "到".join(SPELL.digits(year) for year in match.groups() if year)


def _time(match: Match) -> str:
    minute, second = match["minute"], match["second"] or "00"
    words = _count(str(int(match["hour"]))) + "点"
    if minute != "00" or second != "00":
        words += _sixtieths(minute) + "分"
    return words if second == "00" else f"{words}{_sixtieths(second)}秒"


def _sixtieths(written: str) -> str:
    return "零" if written == "00" else SPELL.number(written)


def _ratio(match: Match) -> str:
    return "比".join(map(SPELL.number, match.groups()))


def _ordinals(match: Match) -> str:
    return "到".join(SPELL.number(end) for end in (match["low"], match["high"]) if end)


def _phone(match: Match) -> str:
    grouped = regex.sub(r"(?a)\b(1\d\d)(\d{4})(\d{4})\b", r"\1 \2 \3", match[0])
    return "加" * grouped.startswith("+") + "，".join(_DIAL.groups(grouped))


def _bare_number(match: Match) -> str:
    return SPELL.digits(match[0]) if numbers.is_identifier(match[0]) else _quantity(match[0])


def _fraction(match: Match) -> str:
    above, below = map(SPELL.whole, numbers.fraction_terms(match[0]))
    return f"{below}分之{above}"


_RULES = [
    # Signs
    rule(r"(?<=[约約])~", ""),
    rule(r"(?<=[\d℃度]|°C)~(?=[-−]\d)", "到"),
    rule(rf"(?<=\d(?:[%℃年月日号號点點度]|°C)){DASH}(?=[-−]?\d)(?!.*[=＝])", "到"),
    rule(r"(?<![\w%)-])[-−–](?=[\d.]+(?:\W{1,2}[\d.]+)? ?(?:°|℃|度|摄氏))", "零下"),
    rule(rf"(?<={_BEFORE_SCORE}){_SCORE}", _ratio),
    *signs.rules("zh", SPELL.number),
    rule(
        r"(?<=\d[万萬亿億]?[元块塊次个個人]|\d ?[a-z]{1,3})/"
        r"(?=[年月周天日人次个個斤]|小[时時]|分[钟鐘]|公斤|平)",
        "每",
    ),
    # Ordinals and scores
    rule(rf"(?<=第 ?){AMOUNT}(?![-./:]?\d)", _ordinals),
    rule(rf"(?<![\d.-]){_SCORE}(?={_AFTER_SCORE})", _ratio),
    # Dates and times
    rule(rf"{numbers.ISO_DATE}[日号]?", _date),
    rule(rf"\b{numbers.MONTH}/{numbers.DAY}/{numbers.YEAR}\b", _date),
    rule(rf"{_SHORT_DATE}{_AFTER_DAY}|(?<={_BEFORE_DAY}){_SHORT_DATE}", _day),
    rule(_SPAN_OF_YEARS, lambda m: _quantity(m[0])),
    rule(rf"\b({_YEAR})(?:{DASH}({_YEAR}))? ?(?=[年届屆])", _years),
    rule(r"(?<![\d.:])\d0(?=[后後])", lambda m: SPELL.digits(m[0])),
    rule(r"(?<![\d.])0[1-9](?= ?[月日号號点點时時])", lambda m: SPELL.whole(m[0])),
    rule(rf"(?<=:\d\d){DASH}(?=\d)", "到"),
    rule(rf"{numbers.CLOCK}分?", _time),
    rule(r"(?<![\d.])(\d{1,3})[:：](\d{1,3})(?!\d)", _ratio),
    # Phone numbers and versions
    rule(rf"(?<![$€£¥]){numbers.PHONE}(?! ?(?:{_MEASURE}|{numbers.UNIT}))", _phone),
    rule(rf"(?:\b(?=1[3-9]\d{{9}}\b)|(?<={_BEFORE_PHONE})){_DIGIT_GROUPS}", _phone),
    rule(rf"(?<={_BEFORE_CODE}){_DIGIT_GROUPS}", lambda m: "，".join(SPELL.groups(m[0]))),
    rule(numbers.VERSION, lambda m: SPELL.version(m[0])),
    # Amounts
    rule(numbers.MONEY + _SCALE, _money),
    rule(f"{numbers.FRACTION}|{numbers.FRACTION_SIGN}", _fraction),
    rule(
        rf"(?<![A-Za-z]){AMOUNT} ?{numbers.UNIT}",
        lambda m: _amount(m, units.unit(m["unit"]).chinese),
    ),
    rule(rf"(?<![A-Za-z]){AMOUNT} ?(?={_MEASURE})", lambda m: _amount(m, "")),
    rule(rf"(?<=\d){DASH}(?=\d)", "到"),
    rule(numbers.NUMBER, _bare_number),
]


def read(text: AlignedText) -> None:
    if _NEEDS_RULES.search(text.masked):
        text.rewrite(_RULES)
