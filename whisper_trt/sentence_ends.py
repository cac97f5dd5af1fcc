"""Where a sentence ends. A full stop may instead belong to an initial, an abbreviation or an ordinal.

server/page/sentence_ends.js has the same rule. A test holds the two together.
"""

import re

STOPS = ".?!。｡．？！؟۔।॥።։။។"
CLOSING_MARKS = "\"'”’“‘»«›‹」』)]） "  # German closes with the quotes that others open with, and French after a space.

# They mostly stand before a name. Others need no list, since a small letter after a stop shows that a sentence goes on.
_ABBREVIATIONS = """
Mr Mrs Ms Mx Dr Prof St Mt Ft Jr Sr Rev Fr Gen Col Capt Lt Sgt Gov Sen Rep Pres Messrs v vs cf Hr Hl bzw ca sog ggf
inkl vgl evtl Mio Mrd Mme Mlle MM Ste Sra Srta Dra Dña Av EE UU Sig Dott dott Avv Ing dhr mevr dr prof św ul np tzw
Doç Sn г ул им св проф тов вул डॉ प्रो د
"""
_BEFORE_NUMBERS = """
No no Nos Nr nr Art art Abs Fig fig Vol vol Ch p pp pág núm approx Tel Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Okt Nov
Dec Dez стр
"""
# They are no names, so a capital shows that a sentence starts, even after an abbreviation.
_OPENERS = """
A An The This That These Those There Then I It He She We You They My Our Your His Her Their And But So If When What Why
How Who Where Which In On At For After Now Yes No Well Okay Please Thank Is Are Do Does Did Can
Der Die Das Ein Eine Ich Du Er Sie Es Wir Und Aber Dann Danach Da Im Am Was Wie Wenn
Le Les Un Une Je Il Elle Nous Vous Ils Ce Et Mais El Los Las Una Pero Y
"""
ABBREVIATIONS, BEFORE_NUMBERS, OPENERS = (
    frozenset(each.split()) for each in (_ABBREVIATIONS, _BEFORE_NUMBERS, _OPENERS)
)
# An ordinal has a stop in many languages. In these, a capital often follows it.
_CAPITAL_AFTER_ORDINAL = ("de", "lb", "tr", "hu")

_CONTEXT = 24  # Characters on each side, so that the work does not grow with the text.
_LAST_WORD = re.compile(r"[^\s\"“„«(\[¿¡—–/-]*$")
_NEXT_WORD = re.compile(r"\W*(\w*)(\.?)")
_DOTTED = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]{1,2}")
_ORDINAL = re.compile(r"\d{1,3}|\d\d?\.\d\d?|[IVX]+")


def ends_in_stop(text: str) -> bool:
    return text.rstrip().rstrip(CLOSING_MARKS).endswith(tuple(STOPS))


def is_between_sentences(before: str, after: str, language: str | None = None) -> bool:
    """`after` is empty if nothing is known to follow."""
    if not ends_in_stop(before[-_CONTEXT:].replace("…", ".")):
        return False
    return not _is_small(_next_word(after)[0]) and not ends_in_abbreviation(before, after, language)


def ends_in_abbreviation(before: str, after: str, language: str | None = None) -> bool:
    """Or in an initial or an ordinal, whose stop does not also end the sentence."""
    if not (before := before[-_CONTEXT:].rstrip()).endswith("."):
        return False
    word, (following, is_initial) = _LAST_WORD.findall(before[:-1])[0].lstrip("'‘"), _next_word(after)
    if following in OPENERS and not is_initial:
        return False
    if word in ABBREVIATIONS or (word in BEFORE_NUMBERS and following[:1].isdecimal()):
        return True
    has_case = word.lower() != word.upper()  # In other scripts, many words are one character.
    if has_case and len(word) == 1:
        is_word = word.islower() or (word == "I" and language in ("en", None))
        return is_initial or not is_word
    if _ORDINAL.fullmatch(word):
        return language in _CAPITAL_AFTER_ORDINAL or _is_small(following)
    return has_case and bool(_DOTTED.fullmatch(word))


def _next_word(text: str) -> tuple[str, bool]:
    """And whether it is a lone letter with a stop."""
    word, stop = _NEXT_WORD.findall(text[:_CONTEXT])[0]
    return word, len(word) == 1 and word.isalpha() and bool(stop)


def _is_small(word: str) -> bool:
    """Not iPhone, which keeps its small letter at a sentence's start, nor Georgian, whose sentences have no capital."""
    return word.islower() and word[0].title() != word[0]
