"""Each kind of reading that a voice would otherwise get wrong, and the look-alikes that must stay.

The expected readings are model-labelled.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxfleet_gateway.tts.frontend.aligned_text import AlignedText
from voxfleet_gateway.tts.frontend.chunker import TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.normalisation.normaliser import normalise
from voxfleet_gateway.tts.frontend.normalisation.say_as import say_as

SIGNS = {
    "UTC-5 or n-1": "UTC minus five or n minus one",
    "x**2 - 1": "x squared minus one",
    "25 ➕ 3": "twenty-five plus three",
    "Rated ★★★★☆ or ⭐⭐⭐": "Rated four out of five stars or three stars",
    "It is –5 °C": "It is minus five degrees Celsius",
    "−3, ‒3, －3 or —3": "minus three, minus three, minus three or minus three",
    "It is - 5 °C": "It is minus five degrees Celsius",
    "**-5** °C": "minus five degrees Celsius",
    "-$5 or $-5": "minus five dollars or minus five dollars",
    "dose < 5 and age >3": "dose less than five and age greater than three",
    "x ≤ 1, y >= -2": "x less than or equal to one, y greater than or equal to minus two",
    "a ≠ b": "a is not equal to b",
    "5 ± 2 × 3 ÷ 4": "five plus or minus two times three divided by four",
    "5*4=20": "five times four equals twenty",
    "~5 min, π ≈ 3": "about five minutes, pi is approximately three",
    "10^6 and 10⁶": "ten to the sixth and ten to the sixth",
    "10^-3, 10⁻³": "ten to the power of minus three, ten to the power of minus three",
    "E = mc², 5 m², H₂O": "E equals mc squared, five square meters, H two O",
    "as shown.²": "as shown. footnote two",
    "1e-5": "one times ten to the power of minus five",
    "Settings → Network": "Settings, Network",
    "File > Save As": "File, Save As",
    "5 -> 10, press →": "five to ten, press right arrow",
    "Press Ctrl+Alt+Del": "Press Ctrl plus Alt plus Del",
    "R&D, C#, § 5": "R and D, C sharp, section five",
    "blood type O-": "blood type O negative",
    "The area is $x^2$.": "The area is x squared.",
    "$2x - y$": "two x minus y",
    r"\(\frac{1}{2}\pi r^{2}\)": "one half pi r squared",
    r"$\frac{a+b}{2} \le \sqrt{x}$": (
        "(a plus b) divided by two less than or equal to the square root of x"
    ),
    "$20 for lunch and $15": "twenty dollars for lunch and fifteen dollars",
}
DASHES = {
    "5'-6' or 5'-6\"": "five feet to six feet or five feet six inches",
    "1st-3rd": "first to third",
    "Figure 2-3, Figures 2-3": "Figure two dash three, Figures two to three",
    "We know 10 - 3 = 7.": "We know ten minus three equals seven.",
    "x-1=0": "x minus one equals zero",
    "What is 3 - 10?": "What is three minus ten?",
    "100 - 25": "one hundred minus twenty-five",
    "20% - 5% = 15%": "twenty percent minus five percent equals fifteen percent",
    "profit = revenue - cost": "profit equals revenue minus cost",
    "Ages 5 - 10 welcome": "Ages five to ten welcome",
    "5 -10 minutes": "five to ten minutes",
    "-10 – -5": "minus ten to minus five",
    "5 kg - 10 kg": "five kilograms to ten kilograms",
    "$5 - $10 million": "five to ten million dollars",
    "Open 9am - 5pm": "Open nine AM to five PM",
    "Open 9 - 5": "Open nine to five",
    "1-3 = low": "one to three equals low",
    "3 x 8-12 reps": "three times eight to twelve reps",
    "They won 3 - 1.": "They won three to one.",
    "It ended 102-98": "It ended one hundred two to ninety-eight",
    "9 - 4": "nine dash four",
    "Step 1 - 2 cups": "Step one, two cups",
    "In 2020 - 5 people came": "In twenty twenty, five people came",
    "part A320-200": "part A three hundred twenty dash two hundred",
}
NUMERALS = {
    "World War II, Henry VIII, Chapter IV": "World War Two, Henry the Eighth, Chapter Four",
    "See Vol. III.": "See volume three.",
    "Pope John Paul II": "Pope John Paul the Second",
    "Elizabeth I was queen": "Elizabeth the First was queen",
    "World War I ended": "World War One ended",
    "Super Bowl LVIII": "Super Bowl Fifty-eight",
    "type I diabetes, Rocky IV": "type one diabetes, Rocky four",
    "Chapters I-III": "Chapters One to Three",
    "MCMLXXXIV": "nineteen eighty-four",
    "an IV drip": "an I V drip",
    "Morphine IV works": "Morphine I V works",
}
DATES = {
    "Dec. '99 or 1/1/00": "December ninety-nine or January first, two thousand",
    "In 1066 and 1776.": "In ten sixty-six and seventeen seventy-six.",
    "from 1200 to 1300 residents": (
        "from one thousand two hundred to one thousand three hundred residents"
    ),
    "Due SEPT. 15 or jul 4.": "Due September fifteenth or July fourth.",
    "15-Jan-2027": "the fifteenth of January, twenty twenty-seven",
    "Mon-Fri, May 5 - June 3": "Monday to Friday, May fifth to June third",
    "on Wed.": "on Wednesday.",
    "the 2nd may be late": "the second may be late",
    "It took 1:30:45.": "It took one hour, thirty minutes and forty-five seconds.",
    "at 10:15:30 AM": "at ten fifteen and thirty seconds AM",
    "1h30m": "one hour and thirty minutes",
    "a ratio of 1:10": "a ratio of one to ten",
}
AMOUNTS = {
    "8/day, in μg/mL or km/h": "eight per day, in micrograms per milliliter or kilometers per hour",
    "9/10 dentists rate it 8/10": "nine out of ten dentists rate it eight out of ten",
    "a 1:50,000 map": "a one to fifty thousand map",
    "a 10' pole, 'it was 5'": "a ten foot pole, 'it was five'",
    "$20/month, $15/hr": "twenty dollars a month, fifteen dollars an hour",
    "$5/user/month": "five dollars per user per month",
    "5 mg/kg/day": "five milligrams per kilogram per day",
    "60 km/h": "sixty kilometers per hour",
    "5 mg/5 mL": "five milligrams per five milliliters",
    "200 g/7 oz": "two hundred grams or seven ounces",
    "in mg/dL": "in milligrams per deciliter",
    "3/4 tsp. salt, ⅓ cup": "three quarters teaspoon salt, one third cup",
    "5'11\"": "five feet eleven inches",
    "12 ft x 15 ft": "twelve feet by fifteen feet",
    "rated 4/5": "rated four out of five",
    "q4-6h": "every four to six hours",
    "€1.234,56": "one thousand two hundred thirty-four euros and fifty-six cents",
    "3,5 % of 2.000.000": "three point five percent of two million",
    "CHF 1'200": "one thousand two hundred Swiss francs",
    "pages 3,5": "pages three comma five",
}
ADDRESSES = {
    "Jr. and Sr. left": "Junior and Senior left",
    "410 Elm Hwy, Dayton, OH 45402.": (
        "four hundred ten Elm Highway, Dayton, Ohio four five four zero two."
    ),
    "2200 W Oak Ct., Apt. 4": "twenty-two hundred West Oak Court, Apartment four",
    "Los Angeles, CA": "Los Angeles, California",
    "in Portland, OR.": "in Portland, Oregon.",
    "See https://example.org/user-guide.": "See example dot org slash user dash guide.",
    "jo_b@example.co.uk": "jo underscore b at example dot co dot uk",
    "www.example.com/24": "W W W dot example dot com slash two four",
}
GERMAN = {
    "2 Mio. Menschen zahlen 5,- €": "zwei Millionen Menschen zahlen fünf Euro",
    "Sa. 9.30-13.00 Uhr": "Sa. neun Uhr dreißig bis dreizehn Uhr",
    "am Sa., 3.5. als 2. ins Ziel": "am Sa., dritten Mai als zweiter ins Ziel",
    "Montag, 3. Mai ist frei.": "Montag, dritter Mai ist frei.",
    "am 31.12.2027": "am einunddreißigsten Dezember zweitausendsiebenundzwanzig",
    "am 3. Okt. 1990": "am dritten Oktober neunzehnhundertneunzig",
    "vom 1.–3. Mai": "vom ersten bis dritten Mai",
    "um 14:30 Uhr, um 1.05 Uhr": "um vierzehn Uhr dreißig, um ein Uhr fünf",
    "der 2. Versuch in der 3. Klasse": "der zweite Versuch in der dritten Klasse",
    "ihr 3. Kind": "ihr drittes Kind",
    "Unter Friedrich II. wuchs es": "Unter Friedrich dem Zweiten wuchs es",
    "-5 °C, 3 < 5": "minus fünf Grad Celsius, 3 kleiner als 5",
    "5-10 Tage, 3:1": "fünf bis zehn Tage, drei zu eins",
    "9,99 €/Monat, 1 h": "neun Euro neunundneunzig pro Monat, eine Stunde",
    "2,5 Mio. €": "zwei Komma fünf Millionen Euro",
}
FRENCH = {
    "le 1er mai à 14h30": "le premier mai à quatorze heures trente",
    "le 14/07/2019": "le quatorze juillet deux mille dix-neuf",
    "la 1re fois, au XIXe siècle": "la première fois, au dix-neuvième siècle",
    "Louis XIV, 9h-17h": "Louis quatorze, neuf heures à dix-sept heures",
    "-3 °C, x ≥ 2": "moins trois degrés Celsius, x supérieur ou égal à 2",
    "3 M€, 21 min": "trois millions d'euros, vingt-et-une minutes",
}
SPANISH = {
    "el 2° piso, a 30° centígrados": "el segundo piso, a treinta grados centígrados",
    "el 15/03/2027": "el quince de marzo de dos mil veintisiete",
    "a las 9:05, a la 1:00": "a las nueve y cinco, a la una",
    "el 3.er piso, la 2ª planta": "el tercer piso, la segunda planta",
    "Carlos III, siglo XVIII": "Carlos tercero, siglo dieciocho",
    "-2 ºC, 21 km": "menos dos grados Celsius, veintiún kilómetros",
    "1,234 km": "1,234 kilómetros",
}
RUSSIAN = {
    "около 5 тыс. рублей": "около пяти тысяч рублей",
    "На улице -5 градусов.": "На улице минус 5 градусов.",
    "12.04.1961": "двенадцатое апреля тысяча девятьсот шестьдесят первого года",
    "Он придёт 5 мая в 14:05": "Он придёт пятого мая в четырнадцать ноль пять",
    "к 1 сентября": "к первому сентября",
    "с 1 по 10 января": "с первого по десятое января",
    "В 1900 г. он жил": "В тысяча девятисотом году он жил",
    "на 5-м этаже в 3-й квартире": "на пятом этаже в третьей квартире",
    "в 80-е годы XX века": "в восьмидесятые годы двадцатого века",
    "в XIX в. город рос": "в девятнадцатом веке город рос",
    "при Екатерине II": "при Екатерине второй",
    "5-10 минут": "от пяти до десяти минут",
    "2 мин, более 2 л": "две минуты, более двух литров",
    "при 180 °C": "при ста восьмидесяти градусах Цельсия",
    "3,05 кг": "три целых пять сотых килограмма",
}
READINGS = {
    "en": SIGNS | DASHES | NUMERALS | DATES | AMOUNTS | ADDRESSES,
    "de": GERMAN,
    "fr": FRENCH,
    "es": SPANISH,
    "ru": RUSSIAN,
    "zh": {
        "3<5，10-3=7": "三小于五，十减三等于七",
        "误差±2，有10^6个": "误差正负二，有十的六次方个",
        "-10~-5℃，20元/月": "零下十到零下五摄氏度，二十元每月",
    },
    "it": {"-5 °C, 3 < 5": "meno 5 gradi Celsius, 3 minore di 5"},
    "pt": {"3 ≤ 5, R$ 20": "3 menor ou igual a 5, 20 reais"},
    "hi": {"-5 °C, 5-10 दिन": "माइनस 5 डिग्री सेल्सियस, 5 से 10 दिन"},
    "tr": {"Hava -5 derece": "Hava minus 5 derece"},
}
UNCHANGED = {
    "en": [
        "I think I can, and I told Henry I was late.",
        "The part I like is the book I read.",
        "Malcolm X took vitamin C. MIX it.",
        "My CV is on a CD, size XL, in Appendix C.",
        "Robert V. Smith, MD said so.",
        "May I march in March? Jan sat in the sun.",
        "A well-known model - our best yet - ships soon.",
        "OK, I'm in. Hi, ME too.",
        "Use List<String> here.",
    ],
    "de": ["Die Antwort ist 42. Danach war Ruhe.", "Siehe Kapitel 3.2 oder 030 123456-78."],
    "fr": ["Ce livre a 300 pages. Le voici.", "Appelez le 01 42 68 53 00."],
    "es": ["Tengo 2 perros y 1 gata."],
    "ru": ["Ребёнку 2 года, у нас 3 кошки."],
}


def chunks(pieces, language, flush=False):
    chunker, items = TextChunker(lambda *_: language), []
    for piece in pieces:
        items += chunker.feed(piece)
        items += chunker.flush_partial(mid_clause=True) if flush else []
    return [item.text for item in items + chunker.finish() if isinstance(item, TextChunk)]


def spoken(text, language):
    return ("" if language == "zh" else " ").join(chunks([text], language))


@pytest.mark.parametrize(
    ("language", "written", "expected"),
    [(language, *case) for language, cases in READINGS.items() for case in cases.items()],
)
def test_the_reading_keeps_the_meaning(language, written, expected):
    assert spoken(written, language) == expected


@pytest.mark.parametrize(
    ("language", "text"), [(language, it) for language, texts in UNCHANGED.items() for it in texts]
)
def test_a_look_alike_is_left_alone(language, text):
    assert spoken(text, language) == text


def test_a_sign_keeps_its_meaning_in_a_language_with_no_grammar_here():
    assert spoken("気温は-5度です。", "ja") == "気温はマイナス5度です。"
    assert spoken("il 1° maggio, 30° all'ombra", "it") == "il 1º maggio, 30 gradi all'ombra"


def test_an_english_voice_names_the_signs_of_a_text_that_may_be_foreign():
    assert spoken("Es sind -5 Grad", "en") == "Es sind minus 5 Grad"


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Montag, 3. Mai ist frei.", "Es sind 3.", "Dann kommt sie."]),
        ("de", ["Sein 80. Geburtstag.", "Am 3. 5. 2027 nicht."]),
        ("en", ["See Vol. III now.", "Due SEPT. 15 or not.", "Come Tue. Jan. 5 then."]),
    ],
)
def test_an_ordinal_or_an_abbreviation_does_not_end_a_sentence(language, sentences):
    expected = [spoken(sentence, language) for sentence in ["Hm.", *sentences]]
    assert chunks(" ".join(["Hm.", *sentences]), language) == expected


@pytest.mark.parametrize(
    ("language", "written"),
    [
        ("en", "Henry VIII"),
        ("en", "World War I,"),
        ("en", "10 - 3 = 7"),
        ("en", "in 1066, 1215 and 1776"),
        ("en", "410 Elm Hwy, Dayton, OH 45402"),
        ("en", "5 mg/kg"),
        ("en", "$x^2 + y$"),
        ("de", "in der 3. Klasse"),
        ("ru", "к 1 сентября"),
    ],
)
def test_a_reading_is_the_same_wherever_a_long_sentence_is_split(language, written):
    expected = spoken(written, language)
    for words in range(7, 22, 2):
        text = "word " * words + written + " then" * 20
        assert expected in spoken(text, language)
    text = "word " * 6 + written + " then"
    assert expected in " ".join(chunks(text, language, flush=True))


def test_each_reading_takes_the_place_of_only_what_it_reads():
    text = AlignedText.of("If **x** < 5 km")
    normalise(text, "en")
    starts = [text.written[at] for at, words in enumerate(text.spoken) if words.strip()]
    assert starts == ["I", "f", "x", "<", "5"]


@pytest.mark.parametrize(
    ("text", "kind", "format", "language", "expected"),
    [
        ("Ab-1", "characters", None, "en", "A, B, dash, one"),
        ("1984", "digits", None, "en", "one nine eight four"),
        ("1.5", "digits", None, "en", "one point five"),
        ("-1984", "cardinal", None, "en", "minus one thousand nine hundred eighty-four"),
        ("XIV", "cardinal", None, "en", "fourteen"),
        ("21", "ordinal", None, "en_US", "twenty-first"),
        ("3", "number", "ordinal", "es", "tercero"),
        ("1+1/2", "fraction", None, "en", "one and a half"),
        ("5 kg", "unit", None, "en", "five kilograms"),
        ("$3.50", "currency", None, "en", "three dollars and fifty cents"),
        ("03/04/2027", "date", "dmy", "en", "April third, twenty twenty-seven"),
        ("20270403", "date", "yyyymmdd", "fr", "trois avril deux mille vingt-sept"),
        ("2/29", "date", "md", "en", "February twenty-ninth"),
        ("1776", "date", "y", "en", "seventeen seventy-six"),
        ("2:30pm", "time", "hms12", "en", "two thirty PM"),
        ("1'21\"", "time", None, "en", "one minute twenty-one seconds"),
        ("+49 301", "telephone", None, "de", "plus vier neun, drei null eins"),
        ("5 Elm St", "address", None, "en", "five Elm Street"),
        ("31/02/2027", "date", "dmy", "en", None),
        ("many", "cardinal", None, "en", None),
        ("darn", "expletive", None, "en", None),
    ],
)
def test_say_as_follows_the_author(text, kind, format, language, expected):
    assert say_as(text, kind, format, language) == expected


fragments = st.sampled_from(
    [
        *"0129.,:/-–−+$€%()^²°'\"x=<~→½{}* ",
        *(" - ", "000", "1900", "km", "h", " Mai ", " мая", " г.", "-й", "er", "IV", r"\frac"),
    ]
)


@settings(max_examples=100)
@given(st.lists(fragments, max_size=16).map("".join), st.sampled_from(list(READINGS)))
def test_any_jumble_is_read_and_stays_aligned(written, language):
    text = AlignedText.of(written)
    normalise(text, language)
    assert len(text.masked) == len(text.spoken) == len(written)
    assert any(map(str.isalnum, text.text)) or not any(map(str.isdecimal, written))
