"""The symbols of units and currencies. Their names are CLDR's, wherever it has them."""

import contextlib
import functools
from decimal import Decimal
from typing import NamedTuple

import regex
from babel.units import UnknownUnitError, format_unit


class Unit(NamedTuple):
    one: str
    many: str
    chinese: str
    """Has `{}` for the number, if the number does not come first."""


class Currency(NamedTuple):
    code: str
    unit: Unit
    hundredth: Unit | None = None


def table(text: str) -> dict[str, str]:
    """Parse entries such as "lb lbs = pound", which are set apart by semicolons or lines."""
    entries = (entry.partition(" = ") for entry in regex.split(r"[;\n]", text) if entry.strip())
    return {key: value.strip() for keys, _, value in entries for key in keys.split()}


CLDR_UNITS = table("""
    % = concentr-percent; ‰ = concentr-permille; ppm = concentr-part-per-1e6; ° = angle-degree
    °C ℃ ºC = temperature-celsius; °F ℉ ºF = temperature-fahrenheit
    nm = length-nanometer; µm = length-micrometer; mm = length-millimeter; cm = length-centimeter
    m = length-meter; km = length-kilometer; ft = length-foot; yd yds = length-yard
    mi = length-mile; cm² cm2 cm^2 = area-square-centimeter; m² m2 m^2 sqm = area-square-meter
    km² km2 km^2 = area-square-kilometer; ft² ft^2 sqft = area-square-foot; in² = area-square-inch
    mi² = area-square-mile; ha = area-hectare; cm³ cm3 cm^3 cc = volume-cubic-centimeter
    m³ m3 m^3 = volume-cubic-meter; ft³ = volume-cubic-foot; ml mL = volume-milliliter
    cl cL = volume-centiliter; dl dL = volume-deciliter; l L = volume-liter; gal = volume-gallon
    qt = volume-quart; tsp = volume-teaspoon; tbsp Tbsp = volume-tablespoon
    µg mcg = mass-microgram; mg = mass-milligram; g = mass-gram; kg kgs Kg = mass-kilogram
    oz = mass-ounce; lb lbs = mass-pound; ns = duration-nanosecond; µs = duration-microsecond
    ms = duration-millisecond; s sec secs = duration-second; min mins = duration-minute
    h hr hrs = duration-hour; wk wks = duration-week; mo mos = duration-month
    yr yrs = duration-year; m/s = speed-meter-per-second; km/h kph kmh = speed-kilometer-per-hour
    mph MPH = speed-mile-per-hour; kt kts = speed-knot; mpg MPG = consumption-mile-per-gallon
    m/s² m/s2 m/s^2 = acceleration-meter-per-square-second; mol = concentr-mole
    Hz = frequency-hertz; kHz = frequency-kilohertz; MHz = frequency-megahertz
    GHz = frequency-gigahertz; V = electric-volt; mA = electric-milliampere; Ω = electric-ohm
    mW = power-milliwatt; W = power-watt; kW = power-kilowatt; MW = power-megawatt
    GW = power-gigawatt; hp = power-horsepower; kWh = energy-kilowatt-hour; kJ = energy-kilojoule
    cal = energy-calorie; kcal = energy-kilocalorie; Nm N·m = torque-newton-meter
    Pa = pressure-pascal; hPa = pressure-hectopascal; kPa = pressure-kilopascal
    MPa = pressure-megapascal; mbar = pressure-millibar; atm = pressure-atmosphere
    psi = pressure-pound-force-per-square-inch; mmHg = pressure-millimeter-ofhg; lm = light-lumen
    kB KB = digital-kilobyte; MB = digital-megabyte; GB = digital-gigabyte; TB = digital-terabyte
    PB = digital-petabyte; Mbit = digital-megabit; Gbit = digital-gigabit; px = graphics-pixel
""") | {
    "° C": "temperature-celsius",
    "° F": "temperature-fahrenheit",
    "fl oz": "volume-fluid-ounce",
    "sq ft": "area-square-foot",
    "sq mi": "area-square-mile",
    "sq km": "area-square-kilometer",
    "mm Hg": "pressure-millimeter-ofhg",
}
_OTHER_UNITS = table("""
    ¢ = cent, 美分; dB = decibel, 分贝; mAh = milliamp hour, 毫安时; Ah = amp hour, 安时
    Wh = watt hour, 瓦时; MWh = megawatt hour, 兆瓦时; GWh = gigawatt hour, 吉瓦时
    TWh = terawatt hour, 太瓦时; mV = millivolt, 毫伏; kV = kilovolt, 千伏; kΩ = kilohm, 千欧
    mmol = millimole, 毫摩尔; µmol = micromole, 微摩尔; mEq = milliequivalent, 毫当量
    ng = nanogram, 纳克; µl µL = microliter, 微升; IU = international unit, 国际单位
    pg = picogram, 皮克; mIU = milli international unit, 毫国际单位
    mm² = square millimeter, 平方毫米; mm³ = cubic millimeter, 立方毫米; µF = microfarad, 微法
    KiB = kibibyte, KiB; MiB = mebibyte, MiB; GiB = gibibyte, GiB; TiB = tebibyte, TiB
    kbps Kbps = kilobit per second, 每秒{}千比特; Mbps = megabit per second, 每秒{}兆比特
    Gbps = gigabit per second, 每秒{}吉比特; fps = frame per second, 每秒{}帧
    bpm = beat per minute, 每分钟{}次; rpm RPM = revolution per minute, 每分钟{}转
""")
# Where CLDR keeps the symbol, or has a name that is not the spoken one.
_CHINESE = table(
    "% = 百分之{}; ‰ = 千分之{}; ppm = 百万分之{}; kB KB = KB; MB = MB; GB = GB; TB = TB"
)
_ENGLISH = {"psi": "P S I", "‰": "per mille"}
SYMBOLS = (*CLDR_UNITS, *_OTHER_UNITS)


@functools.lru_cache(maxsize=4096)
def cldr_name(unit: str, count: Decimal | int, language: str, short: bool = False) -> str | None:
    """The name that agrees with a count, with `{}` for the number if that does not come first."""
    with contextlib.suppress(UnknownUnitError):
        text = format_unit(count, unit, "short" if short else "long", "0", language)
        if unit not in text:  # Babel falls back on the identifier.
            return " ".join(regex.sub("[0-9]+", "{}", text, count=1).removeprefix("{}").split())
    return None


@functools.cache
def unit(symbol: str) -> Unit:
    if symbol in _OTHER_UNITS:
        name, chinese = _OTHER_UNITS[symbol].split(", ")
        return Unit(name, regex.sub("(?= per )|(?<! per .*)$", "s", name), chinese)
    one, many, chinese = (
        cldr_name(CLDR_UNITS[symbol], count, language) or symbol
        for count, language in ((1, "en"), (2, "en"), (2, "zh"))
    )
    english = _ENGLISH.get(symbol)
    return Unit(english or one, english or many, _CHINESE.get(symbol, chinese))


def _regular(name: str, chinese: str) -> Unit:
    return Unit(name, name + "s", chinese)


def _currency(code: str, signs: str, unit: Unit, part: Unit | None = None) -> dict[str, Currency]:
    return dict.fromkeys([code, *signs.split()], Currency(code, unit, part))


_CENT = _regular("cent", "分")
CURRENCIES = {
    **_currency("USD", "$", _regular("dollar", "美元"), _CENT),
    "US$": Currency("USD", _regular("US dollar", "美元"), _CENT),
    **_currency("HKD", "HK$", _regular("Hong Kong dollar", "港元"), _CENT),
    **_currency("AUD", "A$ AU$", _regular("Australian dollar", "澳元"), _CENT),
    **_currency("CAD", "C$ CA$", _regular("Canadian dollar", "加元"), _CENT),
    **_currency("NZD", "NZ$", _regular("New Zealand dollar", "新西兰元"), _CENT),
    **_currency("SGD", "S$", _regular("Singapore dollar", "新加坡元"), _CENT),
    **_currency("MXN", "MX$", _regular("Mexican peso", "墨西哥比索")),
    **_currency("BRL", "R$", Unit("real", "reais", "雷亚尔")),
    **_currency("EUR", "€", _regular("euro", "欧元"), _CENT),
    **_currency("GBP", "£", _regular("pound", "英镑"), Unit("penny", "pence", "便士")),
    **_currency("CHF", "", _regular("Swiss franc", "瑞士法郎")),
    "¥": Currency("JPY", Unit("yen", "yen", "元")),  # Each language takes it for the nearer one.
    **_currency("JPY", "", Unit("yen", "yen", "日元")),
    **_currency("CNY", "RMB", Unit("yuan", "yuan", "元")),
    **_currency("INR", "₹", _regular("rupee", "卢比")),
    **_currency("KRW", "₩", Unit("won", "won", "韩元")),
    **_currency("RUB", "₽", _regular("ruble", "卢布")),
    **_currency("UAH", "₴", _regular("hryvnia", "格里夫纳")),
    **_currency("ILS", "₪", _regular("shekel", "谢克尔")),
    **_currency("BTC", "₿", _regular("bitcoin", "比特币")),
}
