import numpy as np
import pytest

from tests.scripted import tiny_checkpoint
from whisper_trt.transcription.text.words import split_words


def words_in(text):
    tokenizer = tiny_checkpoint().tokenizer
    tokens = tokenizer.encode(text)
    return split_words(tokenizer, tokens, [np.log(0.5)] * len(tokens), range(len(tokens) + 1))


@pytest.mark.parametrize(
    "words",
    [
        [" Well,", " it's", ' "twenty-one"', " (or", " so)."],
        [" 안녕하세요", " 여러분."],
        ["鑫，", "「淼」", "Python", "鱻。"],
        [" naïve", " 🙂"],
    ],
)
def test_words_keep_their_punctuation_and_whole_characters(words):
    assert [word.word for word in words_in("".join(words))] == words


@pytest.mark.parametrize(
    "text", ["真っ昼間なのにキャンプの外れの電柱に電球がともっていた。", "广州市房地产中介协会分析", "สวัสดีครับทุกคน"]
)
def test_scripts_without_spaces_come_apart_into_short_words(text):
    words = [word.word for word in words_in(text)]
    assert "".join(words) == text
    assert max(map(len, words)) <= 5


def test_a_word_does_not_last_through_its_punctuation():
    first, second = words_in(" Yes, no")
    assert (first.start, first.end, second.start, first.probability) == (0, 1, 2, pytest.approx(0.5))
