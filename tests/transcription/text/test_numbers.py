import pytest

from whisper_trt.transcription.text.numbers import continues_number, ends_in_number, spells_on

NUMBERS = {
    "en": ["It is 3.", "715-", "three point", "Twenty-one.", "a hundred,", "The code is B.", "S-M-I", "BKR7Q", "$20"],
    "de": ["Es sind 3,", "drei Komma", "3 Komma.", "Fünf."],
    "fr": ["trois virgule", "quatre-vingt-dix", "3,5"],
    "es": ["dieciséis.", "tres coma"],
    "ru": ["восемь", "двести 12"],
    "zh": ["号码是一三九。", "是139"],
    "ar": ["الرقم ٣", "خمسة"],
    "hi": ["तीन दशमलव", "पाँच।"],
    "haw": ["12."],
    None: ["12."],
}
OTHERS = {
    "en": ["That's the point.", "So do I.", "OK.", "It's", "I don't", "3.14%.", "five people", "someone", "", "..."],
    "de": ["Das ist ein Komma zu viel.", "3 Äpfel"],
    "zh": ["谢谢。", "好"],
    "hi": ["ठीक है।"],
    None: ["five"],
}


@pytest.mark.parametrize(("texts", "expected"), [(NUMBERS, True), (OTHERS, False)])
def test_what_ends_in_a_number(texts, expected):
    wrong = [text for language in texts for text in texts[language] if ends_in_number(text, language) != expected]
    assert not wrong


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (" 555.", " 0142.", True),
        (" Three.", " Point one.", True),
        (" B.", " K, R.", True),
        (" It is 20.", " A man came.", False),
        (" It is 20.", " I see.", False),
        (" It is 20.", " Thanks.", False),
        (" Thanks.", " 20.", False),
    ],
)
def test_what_continues_a_number(before, after, expected):
    assert continues_number(before, after, "en") == expected


@pytest.mark.parametrize(
    ("earlier", "text", "expected"),
    [(" It is SM.", " It is Smi.", True), (" BK", " bkr.", True), (" a", " a cat", False), ("", " a", False)],
)
def test_letters_that_run_together_are_still_being_spelled(earlier, text, expected):
    assert spells_on(earlier, text) == expected
