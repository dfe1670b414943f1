"""The commonest words of languages that share a script, and the letters that set them apart.

A word is listed under every language in which it is common, so that it favours none of them.
"""

_CLUES = {
    "en": (
        "",
        "the of and to a in is it that was for on are with as i he she we they you at be this "
        "have has had from or by not but what were when your can there an which do how their if "
        "will would about my me his her our been no so am per than who please only just",
    ),
    "ca": ("àçèéíïòóú", "el la els les de del i que és amb per una un en no a al però això"),
    "cs": ("áčďéěíňřšťůýž", "a je se na v že to s z do jsem jsou ale jak pro by není jako"),
    "da": ("æøå", "og i at det er en til på af for med ikke jeg har den hvad mig noget"),
    "de": (
        "äöüß",
        "der die das und ist nicht ich sie es ein eine zu den dem mit von auf für im in am an um "
        "was wie wir sind hat so will auch bei nach aus uhr prozent kostet",
    ),
    "es": (
        "áéíñóú",
        "el la los las de del y que en es un una por con para no se su a al me lo como está muy "
        "tengo hay hola gracias",
    ),
    "fi": ("äö", "ja on ei se että oli hän mutta kun niin ovat minä tämä mitä"),
    "fr": (
        "àâçèéêëîïôùûœ",
        "le la les de des du et est un une que qui en dans pour pas je j ai il elle nous vous ce "
        "sur avec au a à on me sont ans bonjour merci",
    ),
    "hu": ("áéíóöőúüű", "a az és hogy nem is egy van meg de ez volt csak"),
    "id": ("", "yang dan di ini itu dengan untuk tidak dari ke saya ada adalah"),
    "it": (
        "àèéìòù",
        "il lo la le gli i di del della e è che un una in per non con sono a ho ha mi si questo "
        "alle ciao grazie",
    ),
    "nl": ("ëï", "de het een en van is in dat niet ik op te zijn met voor je we was er hij of"),
    "no": ("æøå", "og i at det er en til på av for med ikke jeg har den hva meg noe å"),
    "pl": ("ąćęłńóśźż", "i w na z nie się to jest że do jak ale co po a"),
    "pt": (
        "áâãàçéêíóôõú",
        "o a os as de do da e é que em um uma não para com no na por se eu você está tem olá",
    ),
    "ro": ("ăâîșț", "și de în la este un o cu nu pe că care a din pentru sunt are"),
    "sk": ("áäčďéíĺľňôŕšťýž", "a je sa na v že to s z do som sú ale ako pre nie"),
    "sv": ("åäö", "och i att det är en till på av för med inte jag har den ett som"),
    "tr": ("çğıöşü", "bir ve bu da de için ile çok ne ben değil var"),
    "vi": ("ăđơưạảấầậắếềểệịọốồộớờợụủứừữ", "và là của có không tôi một được"),
    "bg": ("ъ", "и в на не е да се за от че това са съм"),
    "kk": ("әғқңөұүһі", "және бұл мен бір үшін"),
    "ru": ("ёыэ", "и в на не что я с он как это по но вы за от"),
    "sr": ("ђјљњћџčćđšž", "и у на не је да се за су i u na je da se za su"),
    "uk": ("ґєії", "і в у на не що я з він як це та ви за"),
    "ar": ("ةكيى", "في من على أن إلى هذا ما لا"),
    "fa": ("پچژکگی", "و در به از که این است را من"),
    "ur": ("ٹڈڑںھہے", "کے میں کی ہے اور سے کا"),
    "hi": ("", "है के में की और से का हैं को नहीं"),
    "mr": ("ळ", "आहे आणि या हे मी नाही"),
    "ne": ("", "छ र हो छन् पनि यो मा"),
}

LETTERS = {language: frozenset(letters) for language, (letters, _) in _CLUES.items()}
STOP_WORDS = {language: frozenset(words.split()) for language, (_, words) in _CLUES.items()}
