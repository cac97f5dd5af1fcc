"""The languages that Whisper knows, and the ways people write them."""

import re
import unicodedata
from collections.abc import Sequence

from whisper_trt.errors import OptionError

_TABLE = """
af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian, bn bengali,
bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german, el greek, en english,
es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician, gu gujarati, ha hausa,
haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, hu hungarian, hy armenian, id indonesian,
is icelandic, it italian, ja japanese, jw javanese, ka georgian, kk kazakh, km khmer, kn kannada, ko korean, la latin,
lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, mg malagasy, mi maori, mk macedonian, ml malayalam,
mn mongolian, mr marathi, ms malay, mt maltese, my myanmar, ne nepali, nl dutch, nn nynorsk, no norwegian, oc occitan,
pa punjabi, pl polish, ps pashto, pt portuguese, ro romanian, ru russian, sa sanskrit, sd sindhi, si sinhala,
sk slovak, sl slovenian, sn shona, so somali, sq albanian, sr serbian, su sundanese, sv swedish, sw swahili, ta tamil,
te telugu, tg tajik, th thai, tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek,
vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese
"""
_OTHER_SPELLINGS = """
ca valencian, de deutsch, es castilian, es español, fa farsi, fr français, he iw, ht haitian, id in, ja 日本語, jw jv,
ko 한국어, my burmese, nl flemish, no nb, pa panjabi, pt português, ro moldovan, ru русский, si sinhalese, tl fil,
tl filipino, zh cmn, zh mandarin, zh 中文
"""
_CHINESE_SCRIPTS = dict.fromkeys(("cn", "sg", "hans", "simplified"), "zh-CN")
_CHINESE_SCRIPTS |= dict.fromkeys(("tw", "hk", "mo", "hant", "traditional"), "zh-TW")
_MOST_CHARACTERS = 2000  # Twice what all the names take. Normalizing takes quadratic time over accents.
_LISTED_NAME = re.compile(r"(?:\([^()]*\)|[^,])+")  # A comma in brackets is part of the name.


def _pairs(table: str) -> list[list[str]]:
    return [entry.strip().split(maxsplit=1) for entry in table.split(",")]


LANGUAGE_NAMES: dict[str, str] = dict(_pairs(_TABLE))
_CODES = {code: code for code in LANGUAGE_NAMES} | {name: code for code, name in _pairs(f"{_TABLE},{_OTHER_SPELLINGS}")}


def language_tags(languages: str | Sequence[str] | None) -> list[str]:
    """Whisper's code for each of `en`, `EN`, `en-US` or `English`, given in a list or with commas between them.

    Chinese keeps its script, as zh-CN or zh-TW, if the region or script names one. None, `` and `auto` give none.
    """
    joined = languages if isinstance(languages, str) else ",".join(languages or ())
    if len(joined) > _MOST_CHARACTERS:
        raise OptionError(f"language has {len(joined)} characters, and the limit is {_MOST_CHARACTERS}.", "language")
    names = (name.strip() for name in _LISTED_NAME.findall(unicodedata.normalize("NFKC", joined)))
    return list(dict.fromkeys(_tag(name) for name in names if name.lower() not in ("", "auto")))


def _tag(name: str) -> str:
    language, *qualifiers = (part.strip() for part in re.split(r"[-_(),]", name.lower()))
    if language not in _CODES:
        raise OptionError(
            f"Unknown language {name[:40]!r}. Give a code or a name, such as 'en', 'pt-BR' or 'German', "
            "or leave it out to have it detected.",
            "language",
        )
    scripts = [_CHINESE_SCRIPTS[each] for each in qualifiers if each in _CHINESE_SCRIPTS]
    return scripts[0] if scripts and _CODES[language] == "zh" else _CODES[language]
