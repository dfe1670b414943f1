import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_gateway.text.script import Script

ENGLISH = {
    "0, 42, -5 and .5": "zero, forty-two, minus five and point five",
    "1,234.56": "one thousand two hundred thirty-four point five six",
    "the 21st and 100th": "the twenty-first and one hundredth",
    "007": "zero zero seven",
    "1234567890": "one two three four five six seven eight nine zero",
    "MP3 and COVID-19": "MP three and COVID-nineteen",
    "10-20%": "ten to twenty percent",
    "5%-10%": "five percent to ten percent",
    "500-1000": "five hundred to one thousand",
    "3/4, 1 1/2 or 2½": "three quarters, one and a half or two and a half",
    "24/7": "twenty-four seven",
    "1 kg, 5 km and -5°C": "one kilogram, five kilometers and minus five degrees Celsius",
    "a 5 km run": "a five kilometer run",
    "$3.50": "three dollars and fifty cents",
    "$1.00 or $0.01": "one dollar or one cent",
    "£1.2m": "one point two million pounds",
    "€20 or ¥100": "twenty euros or one hundred yen",
    "$10-$20": "ten to twenty dollars",
    "a $5 T-shirt": "a five dollar T-shirt",
    "2026-12-25": "December twenty-fifth, twenty twenty-six",
    "Dec 25, 2026": "December twenty-fifth, twenty twenty-six",
    "12/25/2026": "December twenty-fifth, twenty twenty-six",
    "25/12/2026": "the twenty-fifth of December, twenty twenty-six",
    "the 4th of July": "the fourth of July",
    "in 1066, 1905 and 2005": "in ten sixty-six, nineteen oh five and two thousand five",
    "1990–95": "nineteen ninety to ninety-five",
    "The 1990s, '80s": "The nineteen nineties, eighties",
    "1500 people": "one thousand five hundred people",
    "9:05, 12:00 or 3:30 p.m.": "nine oh five, twelve o'clock or three thirty PM.",
    "9am-5pm": "nine AM to five PM",
    "(555) 010-4567": "five five five, zero one zero, four five six seven",
    "+44 20 7946 0958": "plus four four, two zero, seven nine four six, zero nine five eight",
    "555-0100": "five five five, zero one zero zero",
    "v3.11.2": "version three point eleven point two",
    "Dr. Lee, e.g., of Elm Dr. etc.": "Doctor Lee, for example, of Elm Drive et cetera.",
    "See https://example.com/a_1?b=2.": "See https://example.com/a_1?b=2.",
    "我有2个": "我有两个",
}
CHINESE = {
    "2026年12月25日": "二零二六年十二月二十五日",
    "2026-01-05": "二零二六年一月五日",
    "1990-1995年": "一九九零到一九九五年",
    "下午2:05": "下午两点零五分",
    "¥100，100元，¥100元": "一百元，一百元，一百元",
    "$3.50，$3.05，$3.00": "三点五美元，三点零五美元，三美元",
    "2个，第2个，2月2日": "两个，第二个，二月二日",
    "10010，22000，12.5": "一万零一十，两万两千，十二点五",
    "1,200,000,000,000元": "一万两千亿元",
    "10-20%，２％": "百分之十到二十，百分之二",
    "3/4，3:2": "四分之三，三比二",
    "-5°C，-3": "零下五摄氏度，负三",
    "60km/h": "每小时六十公里",
    "电话13812345678": "电话幺三八，幺二三四，五六七八",
    "版本1.2.3，007": "版本一点二点三，零零七",
    "It is 5 km.": "It is five kilometers.",
}


def spoken(text, language, **options):
    script = Script(lambda _: language, **options)
    return " ".join(line.text for line in script.feed(text) + script.finish())


@pytest.mark.parametrize(("written", "expected"), ENGLISH.items())
def test_english_reads_naturally(written, expected):
    assert spoken(written, "en_US") == expected


@pytest.mark.parametrize(("written", "expected"), CHINESE.items())
def test_chinese_reads_naturally(written, expected):
    assert spoken(written, "zh") == expected


@pytest.mark.parametrize("language", ["en", "zh", "", "de"])
@pytest.mark.parametrize(
    "text",
    [
        "Das sind 3,5 Prozent am 3. Oktober.",
        "J'ai 25 ans et 3 enfants.",
        "Tengo 20 años.",
        "У меня 5 книг.",
        "3月に5人が来た。",
        "می\u200cخواهم 5 کتاب",
    ],
)
def test_other_languages_are_left_undamaged(text, language):
    assert spoken(text, language) == text


def test_an_unknown_language_is_decided_line_by_line():
    assert spoken("We have 3. Hotel 4. 我有5个。", "") == "We have three. Hotel 4. 我有五个。"


def test_a_japanese_voice_keeps_a_line_of_kanji():
    assert spoken("2026年3月", "ja") == "2026年3月"


def test_normalising_can_be_switched_off():
    assert spoken("Dr. Lee paid **$3**.", "en", normalize=False) == "Dr. Lee paid **$3**."


pieces = st.sampled_from([*"0129,.:/-–+$£%() ½年个", "00", "2026", "pm", "km", "th", "s", "May "])


@given(st.lists(pieces, max_size=20).map("".join))
def test_chinese_leaves_no_digit_unread(text):
    assert not set(spoken(f"有{text}", "zh")) & set("0123456789")


@given(st.lists(pieces.filter(lambda piece: piece != ","), max_size=20).map("".join))
def test_english_leaves_no_digit_unread(text):
    assert not set(spoken(text, "en")) & set("0123456789")
