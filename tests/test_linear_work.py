"""Each parser of a client's text, over long repetitions of the characters that mean something to it.

Linear work takes a small part of the cap on processor time, and quadratic work many times the cap.
"""

import time
from contextlib import suppress

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from starlette.datastructures import QueryParams

from tests.scripted import scripted_model
from whisper_trt import Segment, Transcript, Word
from whisper_trt.errors import OptionError
from whisper_trt.languages import LANGUAGE_NAMES, language_tags
from whisper_trt.server.deepgram.bodies import file_body
from whisper_trt.server.deepgram.query import read_query
from whisper_trt.server.fields import parse_object
from whisper_trt.server.request_log import RequestRecord, current_request
from whisper_trt.server.settings import ServerSettings
from whisper_trt.vocabulary import checked_terms

MOST_SECONDS = 2
SETTINGS = ServerSettings(max_prompt_chars=100_000)


def assert_linear(parse, alphabet, length, worst, examples=40):
    """`worst` is a start, a part to repeat and an end that a simpler parser is slow over."""
    edge = st.text(alphabet, max_size=3)

    @settings(deadline=None, max_examples=examples, derandomize=True, phases=[Phase.explicit, Phase.generate])
    @given(edge, st.text(alphabet, min_size=1, max_size=3), edge)
    @example(*worst)
    def check(start, repeated, end):
        text, began = start + repeated * (length // len(repeated)) + end, time.thread_time()
        with suppress(OptionError):
            parse(text)
        assert time.thread_time() - began < MOST_SECONDS

    check()


@pytest.mark.parametrize("name", ["keywords", "keyterm", "endpointing", "extra", "language", "encoding", "punctuate"])
def test_deepgrams_query(name):
    assert_linear(lambda text: read_query(QueryParams({name: text}), SETTINGS), "a1.:-, ", 90_000, ("a:", "1", "x"))


@pytest.mark.parametrize("length", [1990, 200_000])
def test_languages(length):
    assert_linear(language_tags, "en,()-_ \u0301\u0316\ufdfa", length, ("", "\u0301\u0316", ""))


def test_every_language_fits_in_a_list():
    assert language_tags(", ".join(LANGUAGE_NAMES.values())) == list(LANGUAGE_NAMES)


def test_json():
    assert_linear(lambda text: parse_object(f'{{"a": {text}}}', "It"), '[]{}",:1e.-\\ ', 10**6, ("1.", "1", ""))


def test_the_tokenizer():
    with scripted_model() as model:
        tokenizer = model.engine.checkpoint.tokenizer

        def encode(text):
            assert tokenizer.decode(tokenizer.encode(text)) == text

        assert_linear(encode, "a1 \n'好😀\u0301", 50_000, ("", "😀", ""), examples=15)
        encode(" " * 2_000_000 + "a")


def test_deepgrams_answer():
    query = read_query(QueryParams("utterances=true&paragraphs=true"), SETTINGS)

    def write(text):
        file_body(Transcript((Segment(0, 1, text, (Word(0, 1, text, 1),)),), "en", 1), 1, query, "", "model")

    token = current_request.set(RequestRecord("deepgram_file"))
    assert_linear(write, 'a ."(。', 50_000, ("", ".", "a"), examples=20)
    current_request.reset(token)


@pytest.mark.parametrize("segment_length", [10, 10**6])
def test_subtitles(segment_length):
    def write(text):
        texts = (text[start : start + segment_length] for start in range(0, len(text), segment_length))
        Transcript(tuple(Segment(0, 0.1, each) for each in texts), None, 1).render("srt")

    assert_linear(write, 'a .&"(好アก\u0301\u1160\u200d', 10_000, ("a", "\u0301", ""), examples=15)


@pytest.mark.parametrize("script", [None, "line", "cue"])
def test_subtitles_of_timed_words(script):
    def write(text):
        words = tuple(Word(at / 100, at / 100, text[at : at + 3], 1) for at in range(0, len(text), 3))
        Transcript((Segment(0, 100, text, words, script=script),), "de", 100).render("ass")

    assert_linear(write, "aB3 .\n«!{ש\u00a0", 10_000, ("", " B.", ""), examples=6)


def test_terms_in_a_string():
    assert_linear(checked_terms, 'a", \t\n=', 200_000, ("a\na", " ", "a"))
