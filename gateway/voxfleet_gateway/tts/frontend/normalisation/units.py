"""The names of units and currencies, in English and Chinese."""

from typing import NamedTuple


class Unit(NamedTuple):
    one: str
    many: str
    chinese: str
    """Has `{}` for the number, if the number does not come first."""


class Currency(NamedTuple):
    unit: Unit
    hundredth: Unit | None = None


def _regular(name: str, chinese: str) -> Unit:
    return Unit(name, name + "s", chinese)


def _per(name: str, period: str, chinese: str) -> Unit:
    return Unit(f"{name} per {period}", f"{name}s per {period}", chinese)


UNITS = {
    "%": Unit("percent", "percent", "百分之{}"),
    "‰": Unit("per mille", "per mille", "千分之{}"),
    "¢": _regular("cent", "美分"),
    "°": _regular("degree", "度"),
    **dict.fromkeys(("°C", "℃"), Unit("degree Celsius", "degrees Celsius", "摄氏度")),
    **dict.fromkeys(("°F", "℉"), Unit("degree Fahrenheit", "degrees Fahrenheit", "华氏度")),
    "nm": _regular("nanometer", "纳米"),
    "mm": _regular("millimeter", "毫米"),
    "cm": _regular("centimeter", "厘米"),
    "m": _regular("meter", "米"),
    "km": _regular("kilometer", "公里"),
    "ft": Unit("foot", "feet", "英尺"),
    "mi": _regular("mile", "英里"),
    "m²": _regular("square meter", "平方米"),
    "km²": _regular("square kilometer", "平方公里"),
    "m³": _regular("cubic meter", "立方米"),
    **dict.fromkeys(("ml", "mL"), _regular("milliliter", "毫升")),
    "L": _regular("liter", "升"),
    "mg": _regular("milligram", "毫克"),
    "g": _regular("gram", "克"),
    "kg": _regular("kilogram", "千克"),
    "oz": _regular("ounce", "盎司"),
    **dict.fromkeys(("lb", "lbs"), _regular("pound", "磅")),
    "ms": _regular("millisecond", "毫秒"),
    **dict.fromkeys(("s", "sec"), _regular("second", "秒")),
    **dict.fromkeys(("min", "mins"), _regular("minute", "分钟")),
    **dict.fromkeys(("h", "hr", "hrs"), _regular("hour", "小时")),
    "m/s": _per("meter", "second", "每秒{}米"),
    **dict.fromkeys(("km/h", "kph"), _per("kilometer", "hour", "每小时{}公里")),
    "mph": _per("mile", "hour", "每小时{}英里"),
    "Hz": Unit("hertz", "hertz", "赫兹"),
    "kHz": Unit("kilohertz", "kilohertz", "千赫"),
    "MHz": Unit("megahertz", "megahertz", "兆赫"),
    "GHz": Unit("gigahertz", "gigahertz", "吉赫"),
    "dB": _regular("decibel", "分贝"),
    "V": _regular("volt", "伏"),
    "W": _regular("watt", "瓦"),
    "kW": _regular("kilowatt", "千瓦"),
    "kWh": _regular("kilowatt hour", "千瓦时"),
    "mAh": _regular("milliamp hour", "毫安时"),
    **dict.fromkeys(("kB", "KB"), _regular("kilobyte", "KB")),
    "MB": _regular("megabyte", "MB"),
    "GB": _regular("gigabyte", "GB"),
    "TB": _regular("terabyte", "TB"),
    "Mbps": _per("megabit", "second", "每秒{}兆比特"),
}

_CENT = _regular("cent", "分")
CURRENCIES = {
    **dict.fromkeys(("$", "USD"), Currency(_regular("dollar", "美元"), _CENT)),
    "US$": Currency(_regular("US dollar", "美元"), _CENT),
    "HK$": Currency(_regular("Hong Kong dollar", "港元"), _CENT),
    "A$": Currency(_regular("Australian dollar", "澳元"), _CENT),
    "C$": Currency(_regular("Canadian dollar", "加元"), _CENT),
    "R$": Currency(Unit("real", "reais", "雷亚尔")),
    **dict.fromkeys(("€", "EUR"), Currency(_regular("euro", "欧元"), _CENT)),
    **dict.fromkeys(
        ("£", "GBP"), Currency(_regular("pound", "英镑"), Unit("penny", "pence", "便士"))
    ),
    "¥": Currency(Unit("yen", "yen", "元")),  # Each language takes the sign for the nearer one.
    "JPY": Currency(Unit("yen", "yen", "日元")),
    **dict.fromkeys(("CNY", "RMB"), Currency(Unit("yuan", "yuan", "元"))),
    "₹": Currency(_regular("rupee", "卢比")),
    "₩": Currency(Unit("won", "won", "韩元")),
}
