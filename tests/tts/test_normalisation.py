import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_gateway.tts.frontend.chunker import TextChunker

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
    "See https://example.com/a_1?b=2.": (
        "See example dot com slash a underscore one question mark b equals two."
    ),
    "我有2个": "我有两个",
    "555 123 4567": "five five five, one two three, four five six seven",
    "415 555-1234": "four one five, five five five, one two three four",
    "1.800.555.1234": "one, eight zero zero, five five five, one two three four",
    "1-800-FLOWERS": "one, eight zero zero, FLOWERS",
    "Call 911 now": "Call nine one one now",
    "Call 5551234": "Call five five five one two three four",
    "The code is 482913.": "The code is four eight two nine one three.",
    "PIN: 1984": "PIN: one nine eight four",
    "My ZIP is 90210": "My ZIP is nine zero two one zero",
    "call 20 people or call 250 shops": "call twenty people or call two hundred fifty shops",
    "On 12/25": "On December twenty-fifth",
    "due 25/12": "due the twenty-fifth of December",
    "on 1/2 of it, by 1/4": "on one half of it, by one quarter",
    "1 000 000 or $2 000 000 000": "one million or two billion dollars",
    "100 200 300": "one hundred two hundred three hundred",
    "Boeing 747s and F-16s": "Boeing seven forty-sevens and F-sixteens",
    "iPhone 5s": "iPhone five S",
    "Wait 5s, then 30s": "Wait five seconds, then thirty seconds",
    "2048 tokens": "two thousand forty-eight tokens",
    "a limit of 2048 tokens": "a limit of two thousand forty-eight tokens",
    "1500-2000 people": "one thousand five hundred to two thousand people",
    "In 1984 people left": "In nineteen eighty-four people left",
    "1984 was cold": "nineteen eighty-four was cold",
    "the 2024 election": "the twenty twenty-four election",
    "the 2024 elections": "the twenty twenty-four elections",
    "Plan A $5": "Plan A five dollars",
    "A $5 bill": "A five dollar bill",
    "Call Dr. smith": "Call Doctor smith",
    "Elm Dr. runs north": "Elm Drive runs north",
    "Visit 天安门 in 2020": "Visit 天安门 in twenty twenty",
    "We ate 2 bowls of ラーメン": "We ate two bowls of ラーメン",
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
    "电话是138 1234 5678": "电话是幺三八，幺二三四，五六七八",
    "1000年历史，2000年前": "一千年历史，两千年前",
    "2020年前完成，2000年以来": "二零二零年前完成，二零零零年以来",
    "验证码是482913，邮编100080": "验证码是四八二九一三，邮编一零零零八零",
    "第2000名，第2-3名": "第二千名，第二到三名",
    "比分是3-2，以2-1获胜，2-3天": "比分是三比二，以二比一获胜，两到三天",
    "3/15开会，1/3的人": "三月十五日开会，三分之一的人",
    "It is 5 km.": "It is five kilometers.",
}


def spoken(text, language, **options):
    chunker = TextChunker(lambda *_: language, **options)
    return " ".join(chunk.text for chunk in chunker.feed(text) + chunker.finish())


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
        "Das sind 35 Prozent im Oktober.",
        "J'ai 25 ans et 3 enfants.",
        "Tengo 20 años.",
        "У меня 5 книг.",
        "3月に5人が来た。",
        "می\u200cخواهم 5 کتاب",
    ],
)
def test_other_languages_are_left_undamaged(text, language):
    assert spoken(text, language) == text


@pytest.mark.parametrize("language", ["en", "zh", ""])
def test_german_is_not_read_by_another_language_s_rules(language):
    assert spoken(text := "Das sind 3,5 Prozent am 3. Oktober.", language) == text


def test_an_unknown_language_is_decided_chunk_by_chunk():
    assert spoken("We have 3. Hotel 4. 我有5个。", "") == "We have three. Hotel 4. 我有五个。"


@pytest.mark.parametrize("language", ["en", "zh", ""])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            "The Forbidden City (故宫) was built in 1420 and costs $9",
            "The Forbidden City (故宫) was built in fourteen twenty and costs nine dollars",
        ),
        ("The 北京 has 2", "The Beijing has two"),
        ("我用 iPhone Pro 和 MacBook Air 2年了", "我用 iPhone Pro 和 MacBook Air 两年了"),
        ("请把 the end of the world 播放2遍。", "请把 the end of the world 播放两遍。"),
    ],
)
def test_a_mixed_sentence_is_read_in_its_main_language(written, expected, language):
    assert spoken(written, language, lexicon={"北京": "Beijing"}) == expected


def test_a_japanese_voice_keeps_a_chunk_of_kanji():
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
