"""The words that CLDR lacks: those for reading out addresses and digits, and for announcing them.

English is always used too, since its words for these are borrowed everywhere.
"""

import contextlib
import re
from collections.abc import Iterator
from enum import Enum, auto

from babel import UnknownLocaleError
from babel.numbers import get_currency_name
from babel.units import format_unit


class Role(Enum):
    AT = auto()
    DOT = auto()
    SIGN = auto()
    """Another sign in an address."""
    CARD_CUE = auto()
    PHONE_CUE = auto()
    EMAIL_CUE = auto()
    LEAD_IN = auto()
    """It may come before an address, and is no part of it."""
    MAYBE_DIGIT = auto()
    """It is a digit, or a misheard one, only next to a number."""
    DIGIT = auto()
    UNIT = auto()
    """A short number before it is an amount."""


# A column for each role, in order. Those at the end may be left out.
_ROWS = {
    "en": "at | dot period | underscore dash hyphen plus minus"
    " | card cards visa mastercard amex cvv cvc expiry expiration expires security ending"
    " digits pin debit valid"
    " | phone telephone mobile cell cellphone fax call dial extension number whatsapp"
    " | email mail | is it's it’s that's that’s me to us was address and or"
    " the contact write reach send from with"
    " you him her them please use"
    " | oh o double triple treble nil zeros zeroes ohs ones twos threes fours fives sixes sevens"
    " eights nines | nought naught niner lakh lakhs crore crores"
    " | dollar dollars cent cents pound pounds bucks a.m p.m pm",
    "ar": "آت ات | نقطة دوت | شرطة | بطاقة البطاقة بطاقتي | هاتف الهاتف هاتفي رقم | بريد بريدي"
    " | | | مئة مئتان مئتين ألفان ألفين ثلاث أربع خمس ست سبع ثمان تسع اثنين",
    "bg": "кльомба маймунка ет | точка | тире черта | карта картата | телефон номер | имейл | е",
    "ca": "arrova | punt | guió baix | targeta | telèfon mòbil número | correu | és",
    "cs": "zavináč | tečka | pomlčka podtržítko | karta karty | telefon číslo | | je",
    "da": "snabel snabela | punktum prik | bindestreg | kort kortnummer | telefon nummer | | er",
    "de": "ät ett klammeraffe | punkt | unterstrich bindestrich strich"
    " | karte kreditkarte kartennummer kreditkartennummer prüfziffer"
    " | telefon telefonnummer handy handynummer rufnummer nummer | mailadresse"
    " | ist lautet an unter | doppel | zwo",
    "el": "παπάκι | τελεία | παύλα κάτω | κάρτα κάρτας | τηλέφωνο αριθμός | | είναι",
    "es": "arroba | punto | guion bajo | tarjeta | teléfono móvil celular número | correo"
    " | es a | doble",
    "et": "ätt ät | punkt | sidekriips alakriips | kaart kaardi | telefon | meil | on",
    "fa": "ات | نقطه دات | خط | کارت | تلفن شماره | ایمیل",
    "fi": "ät miukumauku | piste | viiva alaviiva | kortti kortin | puhelinnumero numero"
    " | sähköposti | on | | ykkönen kakkonen kolmonen nelonen yks kaks viis kuus seiska kasi ysi",
    "fr": "arobase arobas arrobase | point | tiret bas | carte cryptogramme"
    " | téléphone portable numéro | courriel | est c'est à",
    "he": "שטרודל כרוכית | נקודה | מקף | כרטיס הכרטיס אשראי | טלפון הטלפון מספר | מייל המייל",
    "hi": "एट ऐट | डॉट | डैश | कार्ड | फोन फ़ोन मोबाइल नंबर | ईमेल | है | डबल सवा साढ़े डेढ़ ढाई do teen char"
    " | जीरो ज़ीरो वन टू थ्री फोर फाइव सिक्स सेवन नाइन पांच छः"
    " shunya ek paanch panch chhe saat aath nau",
    "hr": "et manki | točka | crtica | kartica kartice | telefon broj | | je",
    "hu": "kukac | pont | kötőjel aláhúzás | kártya kártyaszám | telefon telefonszám | | az",
    "id": "et | titik | garis bawah | kartu | telepon nomor | surel | adalah | | kosong nol",
    "it": "chiocciola | punto | trattino basso | carta | telefono cellulare numero | | è a",
    "ja": "アットマーク アット | ドット | ハイフン アンダーバー | カード | 電話 番号 | メール | は"
    " | まる ご いち さん よん ろく なな はち きゅう"
    " | ゼロ イチ ヨン ロク ナナ ハチ キュウ 〇 零",
    "ko": "골뱅이 앳 | 점 닷 쩜 | 언더바 | 카드 카드번호는 | 전화 전화번호는 번호는 | 이메일은",
    "lt": "eta | taškas | brūkšnys | kortelė kortelės | telefonas numeris | paštas | yra",
    "lv": "et | punkts | domuzīme | karte kartes | tālrunis numurs | pasts | ir",
    "mt": "et | tikka punt | sing | karta | telefon numru | imejl | huwa",
    "nl": "apenstaartje apenstaart | punt | streepje | kaart creditcard kaartnummer"
    " | telefoon telefoonnummer nummer | mailadres | naar",
    "no": "krøllalfa alfakrøll | punktum prikk | bindestrek | kort | telefon nummer | epost | er",
    "pl": "małpa małpka | kropka | myślnik podkreślnik | karta karty | telefon numer | | jest",
    "pt": "arroba | ponto | traço hífen | cartão | telefone celular telemóvel número | correio"
    " | é para | meia",
    "ro": "arond | punct | liniuță | cardul cardului | telefon număr numărul | | este",
    "ru": "собака собачка эт | точка | дефис тире подчёркивание | карта карты | телефон номер"
    " | почта имейл | это на | | нуль",
    "sk": "zavináč | bodka | pomlčka podčiarkovník | karta karty | telefón číslo | | je",
    "sl": "afna | pika | pomišljaj podčrtaj | kartica kartice | telefon številka | | je",
    "sv": "snabel snabela | punkt | bindestreck | kort kortnummer | telefon nummer | mejl | är",
    "th": "แอท แอด | ดอท จุด | ขีด | บัตร | โทร เบอร์ | อีเมล | คือ",
    "tr": "et | nokta | tire çizgi | kart kartı | telefon numara numaram | posta",
    "uk": "равлик собака собачка ет | крапка | дефіс тире | картка картки | телефон номер | пошта",
    "vi": "còng móc vòng | chấm | gạch dưới | thẻ | thoại số | | là | linh lẻ rưỡi | ngàn tỉ",
    "zh": "艾特 小老鼠 | 点 點 | 下划线 杠 | 卡 | 电话 電話 手机 手機 号码 號碼 | 邮箱 郵箱 邮件"
    " | 是 | | 幺 两 兩 〇",
}
_ROWS["yue"], _ROWS["nn"], _ROWS["ms"] = _ROWS["zh"], _ROWS["no"], _ROWS["id"]

LANGUAGES = frozenset(_ROWS)
ONE_IS_AN_ARTICLE = frozenset(
    {"ca", "da", "de", "el", "es", "fr", "hu", "it", "nl", "nn", "no", "pt", "ro", "sv", "tr"}
)
COMMON_WORDS = frozenset({"for", "to", "too", "won", "ate", "tree", "free", "plus", "の", "に"})
"""These may be digits only beside others that are read one by one."""
CUES_IN_CONTEXT = {
    "code": {Role.CARD_CUE: {"security", "verification", "digit"}, Role.PHONE_CUE: {"area"}},
    "back": {Role.CARD_CUE: {"number", "numbers", "code"}},
    "number": {Role.CARD_CUE: {"long"}},
    "numbers": {Role.CARD_CUE: {"three", "3", "four", "4"}},
}
"""Each is a cue only shortly after one of its words, as in "the numbers on the back"."""
VAGUE_CARD_CUES = frozenset({"security", "ending", "valid", "digits", "numbers"})
"""These are common in other talk, so they announce only what follows closely."""
SMALL_TALK = frozenset(
    re.findall(
        r"\w+",
        "a about again ahead all alright also am an any are as at be bear but can case catch "
        "confirm confirmation correct could course did didn do does don file fine first for get "
        "give go good got great have hello here hold how i if in it just know last let like lower "
        "lowercase moment much my name need next no not now of oh ok okay on our part perfect "
        "ready receipt repeat rest right said say second see should slowly so sorry spell spelled "
        "spelling spelt sure take thank thanks that then there this uh um very wait we well what "
        "when where which word would yeah yep yes your",
    )
)
"""What is said around an address. A sentence of only these words holds no part of its name."""
BEFORE_A_YEAR = frozenset({"in", "since", "seit", "en", "depuis", "desde", "em", "nel", "w", "в"})
COPULAS = frozenset({"is", "ist", "lautet", "es", "est", "e", "er", "ar", "je", "jest", "是", "は"})
"""Folded, so Italian's and Swedish's have no accent."""
SPELLING_ALPHABET = frozenset(
    re.findall(
        r"\w+",
        "alpha alfa bravo charlie delta echo foxtrot golf hotel india juliet juliett kilo lima "
        "mike november oscar papa quebec romeo sierra tango uniform victor whiskey "
        "whisky ray yankee zulu",
    )
)
AFFIXES = {"ar": "^[وبل]", "he": "^[ובל]", "ko": "에|의|다시"}
"""Patterns for the particles that are written onto a number word, or between its digits."""
GENERIC_DOMAINS = frozenset({"com", "org", "net", "edu", "gov", "biz", "ком", "कॉम", "コム", "컴"})
PROVIDERS = frozenset(
    {"gmail", "hotmail", "yahoo", "icloud", "protonmail", "aol", "gmx", "yandex", "dotcom", "닷컴"}
)
_UNITS = (
    *(f"duration-{it}" for it in ("minute", "hour", "day", "week", "month", "year")),
    *("concentr-percent", "length-kilometer", "length-mile", "length-meter", "mass-kilogram"),
)


def roles(language: str) -> dict[str, Role]:
    columns = zip(Role, _ROWS.get(language, "").split("|"), strict=False)
    listed = {word: role for role, words in columns for word in words.split()}
    return dict.fromkeys(_units(language), Role.UNIT) | listed


def _units(language: str) -> Iterator[str]:
    """Only those of one word. Not seconds, since "second" may begin the next group of digits."""
    with contextlib.suppress(UnknownLocaleError):
        for count in (1, 2, 5):
            names = [format_unit(count, unit, "long", locale=language) for unit in _UNITS]
            names.append(get_currency_name("EUR", count, language))
            words = (re.sub(r"\d", "", name).split() for name in names)
            yield from (it[0] for it in words if len(it) == 1)
