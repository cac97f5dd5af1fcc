import itertools
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from whisper_trt import sentence_ends
from whisper_trt.sentence_ends import is_between_sentences

# A bar marks each space at which a sentence ends.
TEXTS = [
    ("en", "It is named after John F. Kennedy.|J. R. R. Tolkien and I. M. Pei met J. A. Smith.|So did I.|Peter left."),
    ("en", "Come at 9 a.m. on Monday, or 5 p.m. Eastern.|We shut at 6 p.m.|Then it's over.|Take plan B.|It works."),
    ("en", "Ask Prof. Lee (e.g. Monday) of the U.S. Navy, etc.|Bring No. 5 to St. Louis.|No.|Peter won't.|Ann will."),
    (
        "en",
        "“Why?” she asked.|“Because.”|It costs 3.5.|Seven is 7.|Bob said so…|iPhones sell... or not!|See a.org.|Bye",
    ),
    (
        "de",
        "Am 3. Oktober kam z. B. Dr. Weber bzw. Heinrich IV. Platz 2.|Dann ging er.|„Gut.“|Nr. 7 kam 1990.|Anna auch.",
    ),
    ("fi", "Hän tuli 3. päivänä.|Kello oli 3.|Liisa lähti."),
    ("fr", "M. Dupont et Mme. Roy l'ont vu, il y en a.|Paul aussi."),
    ("es", "La Sra. García vive en EE. UU. desde ayer.|¿Y tú?|Bien."),
    ("ru", "А. С. Пушкин жил на ул. Мойке, т. е. здесь.|Это я.|Иван ушёл."),
    ("ur", "یہ گھر ہے۔|کیا وہ باغ ہے؟|ہاں"),
    ("hi", "यह घर है।|डॉ. शर्मा आए॥|ठीक है.|चलो"),
    ("ko", "네.|알겠습니다."),
    ("ka", "ეს სახლია.|ის ბაღია."),
    ("ja", "「はい。」|そうです。"),
]


def word_pairs(text):
    return list(itertools.pairwise(text.replace("|", " ").split()))


@pytest.mark.parametrize(("language", "text"), TEXTS)
def test_sentences_end_at_stops_that_belong_to_no_abbreviation(language, text):
    marked = (("|" if is_between_sentences(*pair, language) else " ") + pair[1] for pair in word_pairs(text))
    assert word_pairs(text)[0][0] + "".join(marked) == text


def test_with_nothing_after_it_an_abbreviation_leaves_the_sentence_open():
    assert [is_between_sentences(text, "") for text in (" Done.", " Ask Dr.", " « Oui ! »")] == [True, False, True]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_page_has_the_same_rule():
    listed = sorted(sentence_ends.ABBREVIATIONS | sentence_ends.BEFORE_NUMBERS)
    pairs = [pair for _, text in TEXTS for pair in word_pairs(text)]
    pairs += [(f"{word}.", after) for word in listed for after in ("Lee", "5", "")]
    pairs += [("B.", word) for word in sorted(sentence_ends.OPENERS)]
    pairs += [
        (f"so{stop}{mark}".strip(), "Lee") for stop in sentence_ends.STOPS for mark in sentence_ends.CLOSING_MARKS
    ]
    cases = [(*pair, language) for pair in pairs for language in (None, "en", "de", "tr", "fi")]
    program = (Path(sentence_ends.__file__).parent / "server/page/sentence_ends.js").read_text()
    program += f"console.log(JSON.stringify({json.dumps(cases)}.map((each) => isBetweenSentences(...each))));"
    found = subprocess.run(["node", "--input-type=module"], input=program.encode(), capture_output=True, check=True)
    verdicts = zip(cases, json.loads(found.stdout), strict=True)
    assert [case for case, verdict in verdicts if verdict != is_between_sentences(*case)] == []
