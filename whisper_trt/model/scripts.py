"""The script of each language, and the scripts that a token writes. A set of scripts is an integer, a bit for each."""

import codecs
import unicodedata
from functools import cache, reduce
from operator import and_, or_

# By the first word of their characters' Unicode names. A language that is not here is written in Latin letters.
_LANGUAGES = {
    "LATIN": "bs sr uz",
    "ICELANDIC": "fo is",  # Thorn and eth, which are Latin letters too.
    "ARABIC": "ar fa ps sd ur",
    "ARMENIAN": "hy",
    "BENGALI": "as bn",
    "CJK": "ja ko yue zh",
    "CYRILLIC": "ba be bg bs kk mk mn ru sr tg tt uk uz",
    "DEVANAGARI": "hi mr ne sa",
    "ETHIOPIC": "am",
    "GEORGIAN": "ka",
    "GREEK": "el",
    "GUJARATI": "gu",
    "GURMUKHI": "pa",
    "HANGUL": "ko",
    "HEBREW": "he yi",
    "HIRAGANA": "ja",
    "KANNADA": "kn",
    "KATAKANA": "ja",
    "KHMER": "km",
    "LAO": "lo",
    "MALAYALAM": "ml",
    "MYANMAR": "my",
    "SINHALA": "si",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
    "TIBETAN": "bo",
}
_BITS = {name: 1 << index for index, name in enumerate(_LANGUAGES)}
LATIN, ICELANDIC, ALL = _BITS["LATIN"], _BITS["ICELANDIC"], sum(_BITS.values())


@cache
def of_language(language: str) -> int:
    own = sum(_BITS[name] for name, codes in _LANGUAGES.items() if language in codes.split())
    return own if own & ~ICELANDIC else own | LATIN


def of_text(text: str) -> int:
    return reduce(or_, map(_of_character, set(text)), 0)


def of_token(spelling: bytes) -> int:
    """It may end in the middle of a character. That counts if only the last byte is missing, and cannot change it."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    return of_text(decoder.decode(spelling)) | _of_unfinished(decoder.getstate()[0])


@cache
def _of_unfinished(beginning: bytes) -> int:
    endings = (of_text((beginning + bytes([last])).decode(errors="ignore")) for last in range(0x80, 0xC0))
    possible = list(filter(None, endings))
    return reduce(and_, possible) if possible else 0


@cache
def _of_character(character: str) -> int:
    if unicodedata.category(character)[0] not in "LM":  # Several scripts share their digits and punctuation.
        return 0
    return _BITS.get(unicodedata.name(character, "").partition(" ")[0], 0) | ICELANDIC * (character in "ÞþÐð")
