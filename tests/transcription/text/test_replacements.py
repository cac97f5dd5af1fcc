import random
import re
from itertools import pairwise

import pytest

from tests.engine.harness import tiny_engine
from whisper_trt.results import Segment, Word
from whisper_trt.transcription.text.replacements import Replacer
from whisper_trt.transcription.text.words import known_words


def spoken(*texts):
    """A word each second."""
    words = tuple(Word(n, n + 0.8, text, 0.5, (n,), (-0.5,)) for n, text in enumerate(texts))
    return Segment(0, len(words), "".join(texts), words, tokens=tuple(range(len(words))))


def timed(segment):
    return [(word.word, word.start, word.end) for word in segment.words]


@pytest.mark.parametrize(
    ("text", "pairs", "expected"),
    [
        (" Cat, cats, bobcat, (CAT).", {"cat": "dog"}, " dog, cats, bobcat, (dog)."),
        (" An eye link, an eye. Link", {"eye link": "EyeLink", "eye": "I"}, " An EyeLink, an I. Link"),
        (" a b", {"a": "b", "b": "a"}, " b a"),
        (" Don't, Don, Don's", {"don": "Dawn"}, " Don't, Dawn, Dawn's"),
        (" It’s 3.5 or 5.", {"it's": "It is", "5": "five"}, " It is 3.5 or five."),
        (" C++ and C, a.c abc", {"c++": r"\1 $0", "a.c": "x", ".*": "y"}, r" \1 $0 and C, x abc"),
        (" STRAẞE İzmir Cafe\u0301", {"straße": "a", "izmir": "b", "café": "c"}, " a b c"),
        (" किताब कि", {"कि": "की"}, " किताब की"),
        ("我用派森和python写", {"派森": "Python", "PYTHON": "蟒"}, "我用Python和蟒写"),
        ("ไปที่ทีวี", {"ที": "x"}, "ไปที่xวี"),
        (" I um think", {"um": ""}, " I think"),
        (" Um, um, I, um, think, um. Um. So um.", {"um": ""}, " I, think. So."),
        (' He said "um, no".', {"um": ""}, ' He said "no".'),
        ("嗯，你好嗯。", {"嗯": ""}, "你好。"),
        (" Um.", {"um": ""}, ""),
        (" Uh-huh, uh, huh-uh. Uh's uh - so", {"uh": ""}, " Uh-huh, huh-uh. Uh's - so"),
        (" Uh-huh, a sequel-based one", {"uh-huh": "", "sequel": "SQL"}, " a SQL-based one"),
        (" Maße, Masse, ΟΔΟΣ", {"masse": "Menge", "οδος": "x"}, " Maße, Menge, x"),
        (
            " 학교에 학교에서는 학교입니다 학교장 대학교에",
            {"학교": "회사"},
            " 회사에 회사에서는 회사입니다 학교장 대학교에",
        ),
        (" 학교는 학교가 학교를 학교로 학교와는", {"학교": "병원"}, " 병원은 병원이 병원을 병원으로 병원과는"),
        (" 부산으로 부산이 병원이 병원이다", {"부산": "서울", "병원": "학교"}, " 서울로 서울이 학교가 학교이다"),
        (" 나이 나 sql을 음악 음", {"나": "저", "sql": "SQL", "음": ""}, " 나이 저 SQL을 음악"),
    ],
)
def test_whole_words_are_replaced_as_plain_text(text, pairs, expected):
    replacer = Replacer(pairs.items())
    assert replacer.apply(Segment(0, 1, text)) == Segment(0, 1, expected)
    with_words = replacer.apply(spoken(*re.findall(r" \S+|\S", text)))
    assert with_words.text == "".join(word.word for word in with_words.words) == expected


def test_times_and_tokens_are_kept():
    pairs = {"eye link": "EyeLink", "new york": "Old Town", "ab": "cd ef", "um": ""}
    segment = spoken(" Eye", " link,", " um,", " new", " york", " ab", " so,", " um.")
    replaced = Replacer(pairs.items()).apply(segment)
    assert timed(replaced) == [
        *((" EyeLink,", 0, 1.8), (" Old", 3, 3.8), (" Town", 4, 4.8)),
        *((" cd", 5, 5.4), (" ef", 5.4, 5.8), (" so.", 6, 6.8)),
    ]
    assert replaced.tokens == segment.tokens and replaced.words[0].tokens == (0, 1)


def test_terms_are_spelled_as_given_but_a_sentence_keeps_its_capital():
    replacer = Replacer([("york", "Jorvik")], spellings=["kubectl", "iPhone", "New York", "NASA"])
    text = ' Kubectl or Kubectl. "Kubectl" kubectl. Iphone, nasa, new york'
    assert (
        replacer.apply(Segment(0, 1, text)).text == ' Kubectl or kubectl. "Kubectl" kubectl. iPhone, NASA, new Jorvik'
    )


def test_a_term_of_joined_words_is_found_when_they_are_written_apart():
    replacer = Replacer([], spellings=["Face Time", "FaceTime", "EyeLink", "OpenAI", "iPhone"])
    text = " The eye link, Eye-Link's eye. Link open AI, I phone, face time, facetime"
    expected = " The EyeLink, EyeLink's eye. Link OpenAI, I phone, Face Time, FaceTime"
    assert replacer.apply(Segment(0, 1, text)).text == expected
    assert timed(replacer.apply(spoken(" an", " eye", " link."))) == [(" an", 0, 0.8), (" EyeLink.", 1, 2.8)]
    assert replacer.steady_length(" an eye", len(" an eye")) == len(" an")


def test_a_term_leaves_ordinary_words_alone():
    terms = ["US", "WHO", "IT", "Will", "bill", "The Office", "LinkedIn", "Will Okafor", "EyeLink", "Kubelet", "NASA"]
    replacer = Replacer([], terms, known_words(tiny_engine().tokenizer))
    for text in (" Who will tell us? It is linked in the office. Its Bill.", " Will, of the WHO, is in the US."):
        assert replacer.apply(Segment(0, 1, text)).text == text
    text = " will okafor of nasa has eyelinks, an eye link, kubelets and linkedin"
    assert (
        replacer.apply(Segment(0, 1, text)).text
        == " Will Okafor of NASA has EyeLinks, an EyeLink, Kubelets and LinkedIn"
    )


def random_phrase(rng, fewest, most):
    return " ".join(rng.choices(["a", "b", "cc", "ab"], k=rng.randint(fewest, most)))


def random_words(rng, most):
    forms = [" {}", " {}", " {}", " {},", " {}.", ' "{}', ' {}"', " {}-b"]
    return [rng.choice(forms).format(random_phrase(rng, 1, 1)) for _ in range(rng.randint(1, most))]


def test_it_agrees_with_a_regular_expression():
    rng = random.Random(0)
    for _ in range(300):
        pairs = {random_phrase(rng, 1, 3): random_phrase(rng, 1, 3).upper() for _ in range(4)}
        segment = spoken(*random_words(rng, 12))
        pattern = rf"\b({'|'.join(sorted(pairs, key=len, reverse=True))})\b"
        expected = re.sub(pattern, lambda match, pairs=pairs: pairs[match[0]], segment.text)
        assert Replacer(pairs.items()).apply(segment).text == expected


def test_words_join_to_the_text_and_steady_text_holds_still():
    rng = random.Random(0)
    for _ in range(1500):
        pairs = [(random_phrase(rng, 1, 2) + rng.choice(["", "", ","]), random_phrase(rng, 0, 2)) for _ in range(3)]
        replacer = Replacer(pairs, spellings=[random_phrase(rng, 1, 3).upper()])
        steady = random_words(rng, 8)
        now, later = (spoken(*steady, *random_words(rng, 3)) for _ in range(2))
        replaced = replacer.apply(now)
        assert "".join(word.word for word in replaced.words) == replaced.text
        times = [time for word in replaced.words for time in (word.start, word.end)]
        assert all(first <= second for first, second in pairwise(times))
        length = replacer.steady_length(now.text, len("".join(steady)))
        assert replacer.apply(later).text.startswith(replaced.text[:length]), (pairs, now.text, later.text)


def test_steady_text_stops_before_a_phrase_that_may_be_completed():
    replacer = Replacer([("eye link", "EyeLink"), ("we", "people")])
    assert replacer.steady_length(" we use eye lids", len(" we use eye")) == len(" people use")
    assert replacer.steady_length(" we use eye link now", len(" we use eye link")) == len(" people use EyeLink")
