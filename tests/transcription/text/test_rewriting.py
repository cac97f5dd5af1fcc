import random
from dataclasses import replace

import pytest
from unicode_rbnf import RbnfEngine

from tests.scripted import tiny_checkpoint
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.transcription.text.rewriting import Rewriter
from whisper_trt.transcription.text.segments import with_words
from whisper_trt.transcription.text.words import split_words


def segment(text, language="en", start=0):
    tokenizer = tiny_checkpoint().tokenizer
    tokens = tokenizer.encode(" " + text)
    times = [start + index / 10 for index in range(len(tokens) + 1)]
    return with_words(Segment(0, 0, "", language=language), split_words(tokenizer, tokens, [-0.3] * len(tokens), times))


def rewriter(**options):
    return Rewriter(tiny_checkpoint().tokenizer, TranscriptionOptions(**options))


def rewritten(*texts, language="en", **options):
    """As the finals of a stream."""
    own, done = rewriter(**options), [None]
    for text in texts:
        done.append(own.apply(segment(text, language, done[-1].end if done[-1] else 0), done[-1], len(texts) > 1))
        assert "".join(word.word for word in done[-1].words) == done[-1].text
    return "".join(each.text for each in done[1:]).strip()


FORMATTED = {
    "seven one five, one three nine. Zero seven eight seven.": "7151390787.",
    "It is 715-139-0787, thanks.": "It is 7151390787, thanks.",
    "715, one three nine, 0787": "7151390787",
    "4532, 0151, 1283, 0366.": "4532015112830366.",
    "4 5 3 2 0 1 5 1 one. 2 8 3... 0 3 6 6": "4532015112830366",
    "1-2-8-3-0-3-6": "1283036",
    "It is 4,5,3,2.": "It is 4532.",
    "five-five-five": "555",
    "room four oh five please": "room 405 please",
    "six double five one": "6551",
    "nine double oh seven": "9007",
    "4 5 3 2, one moment.": "4532, one moment.",
    "Twenty-one people and two dogs.": "21 people and 2 dogs.",
    "three point one four": "3.14",
    "It is 135 dollars.": "It is $135.",
    "a hundred and thirty-five dollars and five cents": "$135.05",
    "$132 and 50 cents": "$132.50",
    "two thousand euros or $2000": "€2,000 or $2,000",
    "one dollar": "$1",
    "three point twenty five dollars": "3 point 25 dollars",
    "some two, three, four of them": "some 2, 3, 4 of them",
    "2.5 million dollars": "$2.5 million",
    "one thirty two dollars": "1 32 dollars",
    "It's five. Oh, six then.": "It's 5. Oh, 6 then.",
}
UNCHANGED = [
    *("No one came.", "Wait a second.", "half a million", "5 million", "Capital One", "3.5, 4.5, 5.5", "1,000,000"),
    *("in 5-10 minutes", "from 1914-1918", "In 1999, 2004 and 2010.", "10, 20, 30, 40", "rooms 101, 102, 103"),
    *("on 2024-01-05", "at 10:30", "1 1/2 cups", "May 5, 2024, 300 came", "$5, $6, $7", "1%, 2%, 3%", "-1, -2, -3"),
    *("count 7, 8, 9, 10, 11", "about 2, 3 days", "10 pounds", "version 1.2.3", "It is $1,200.50."),
]


@pytest.mark.parametrize(("text", "expected"), [*FORMATTED.items(), *zip(UNCHANGED, UNCHANGED, strict=True)])
def test_numerals(text, expected):
    assert rewritten(text, numerals=True) == expected


@pytest.mark.parametrize("language", ["en", "de", "es", "fr"])
def test_a_value_never_changes(language):
    spell, generator = RbnfEngine.for_language(language).format_number, random.Random(0)
    for value in (generator.randrange(2, 10 ** generator.randint(1, 6)) for _ in range(60)):
        words = spell(value).text.replace("\xad", "")
        assert rewritten(words, language=language, numerals=True) == str(value), words


def test_a_run_has_no_marks_across_finals():
    assert rewritten("It is 4532.", "one.", "2 3", "3... 0 3 6 6.", numerals=True) == "It is 4532 1 23 30366"


def test_a_run_is_one_word_with_the_times_of_all_even_across_segments():
    parts = [segment("Call seven one five."), segment("One three nine.", start=2), segment("Thanks.", start=3)]
    own = rewriter(numerals=True)
    number, thanks = (own.apply(each, None) for each in own.with_whole_numbers(parts))
    assert [(each.word, each.start, each.end) for each in number.words[1:]] == [(" 715139.", 0.1, 2.3)]
    assert thanks == parts[2]


@pytest.mark.parametrize(
    ("language", "texts", "expected"),
    [
        ("en", ["It is 4532-0151, thanks."], "It is #, thanks."),
        ("en", ["Oh four five for three oh, I think"], "#, I think"),
        ("en", ["It is four.", "Oh.", "One and", "twenty-two"], "It is #. #. # and #"),
        ("en", ["Code AB12C will cost $5.50."], "Code # will cost $#."),
        ("en", ["One moment, someone often waits a second."], "One moment, someone often waits a second."),
        ("de", ["Ein Konto mit der Nummer vierhundertzwölf, eins."], "Ein Konto mit der Nummer #."),
        ("ru", ["Номер четыре пять три."], "Номер #."),
        ("zh", ["号码是幺三九，零七。"], "号码是#。"),
        ("hi", ["नंबर पाँच तीन है"], "नंबर # है"),
        ("haw", ["Aloha ٣٤ five"], "Aloha #"),
    ],
)
def test_redaction(language, texts, expected):
    assert rewritten(*texts, language=language, redact="pci").replace("[REDACTED]", "#") == expected


def test_a_replacement_cannot_disguise_a_digit():
    assert rewritten("four five", redact="numbers", replace={"four": "D", "five": "E"}) == "[REDACTED]"


@pytest.mark.parametrize("timed", [True, False])
def test_redacted_text_has_only_its_own_tokens(timed):
    said = segment("Card 4532 0151, thanks.")
    hidden, decode = (
        rewriter(redact="pci").apply(said if timed else replace(said, words=None), None),
        tiny_checkpoint().tokenizer.decode,
    )
    assert decode(hidden.tokens) == hidden.text == " Card [REDACTED], thanks."
    assert len(hidden.logprobs) == len(hidden.tokens)
    assert all(decode(word.tokens) == word.word for word in hidden.words or ())


@pytest.mark.parametrize("options", [{"numerals": True}, {"redact": "pci"}])
def test_steady_text_holds_still(options):
    own, generator, longest = rewriter(**options), random.Random(1), 0
    choices = [
        *["one", "five,", "twenty", "12.", "oh", "double", "a", "hundred", "dollars", "and", "cents", "point"],
        *["so", "it", "goes"] * 8,
    ]
    for _ in range(25):
        words, steady = generator.choices(choices, k=30), ""
        for count in range(1, len(words)):
            partial = Segment(0, 1, " " + " ".join(words[:count]), language="en")
            shown = own.apply(partial, None, True).text
            assert shown.startswith(steady)
            steady = shown[: own.steady_length(partial, None, len(partial.text))]
            longest = max(longest, len(steady))
    assert longest > 40
