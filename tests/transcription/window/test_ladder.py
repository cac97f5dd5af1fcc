"""What one window comes to, when the engine gives the answers that Whisper gives on its bad days."""

import asyncio
import math
import random
from dataclasses import replace

import numpy as np
import pytest

from tests.scripted import decoding_with, tiny_checkpoint
from tests.support import silence
from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.engine.requests import Priority, Result
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.model import scripts
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment, Word
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import plan_window
from whisper_trt.transcription.text.segments import with_words
from whisper_trt.transcription.text.unheard import reportable
from whisper_trt.transcription.window.finals import WindowTranscriber
from whisper_trt.transcription.window.omissions import without_echoes

TEN = " one two three four five six seven eight nine ten"
OTHER = " red green blue black white brown pink gray"


def said(*parts, ending=fields.ENDED, logprob=-0.2, no_speech=0.0):
    """Times and texts in turn. A text's tokens share the time between its neighbours, and follow on from the last."""
    tokenizer, tokens, times = tiny_checkpoint().tokenizer, [], [parts[0]]
    for index, part in enumerate(parts):
        if isinstance(part, str):
            tokens += (spelled := tokenizer.encode(part))
            times += np.linspace(parts[index - 1], parts[index + 1], len(spelled) + 1)[1:].tolist()
    hypothesis = Hypothesis(tuple(tokens), (logprob,) * len(tokens), logprob * (len(tokens) + 1), ending, no_speech)
    return Result(hypothesis, tuple(times))


def scoring(hidden=-9.0, silent=-9.0):
    """Gives each token of a text this log-probability, with its audio hidden or in silence."""

    def score(request):
        logprobs = (hidden if request.focus else silent,) * len(request.given)
        return Result(Hypothesis(request.given, logprobs, sum(logprobs) + logprobs[0], fields.ENDED, 0.0))

    return score


def window_of(speech):
    spans = [Span(to_samples(start), to_samples(end), *doubt) for start, end, *doubt in speech]
    window = plan_window(spans, Span(0, spans[-1].end))[0]
    return window, silence(window.offset(window.end) / SAMPLE_RATE)


def decode(*answers, speech=((0, 5),), respond=None, score=None, language="en", **options):
    """The window's text and the requests. Every answer must be asked for."""
    requests = []
    engine = decoding_with(respond or (lambda _: answers[len(requests) - 1]), requests, score or scoring())
    transcriber = WindowTranscriber(engine, tiny_checkpoint(), TranscriptionOptions(language=language, **options))
    text = asyncio.run(transcriber.final(*window_of(speech), Priority.FILE))
    assert respond or len(requests) == len(answers)
    return text, requests


def decode_live(*answers, finals, score=None):
    """Utterances of 5 s. The last one's text, and for each request whether it had a lead-in."""
    requests = []
    engine = decoding_with(lambda _: answers[len(requests) - 1], requests, score or scoring())
    transcriber = WindowTranscriber(engine, tiny_checkpoint(), TranscriptionOptions(language="en"))

    async def run():
        windows = [window_of([(7 * index, 7 * index + 5)]) for index in range(finals)]
        return [await transcriber.live_final(*window, Priority.FINAL) for window in windows][-1]

    return asyncio.run(run()), [bool(request.prefix) for request in requests]


def texts(text):
    return [segment.text for segment in text.segments]


def unheard(text):
    return [(round(each.start), round(each.end)) for each in text.unheard]


GOOD = said(0, TEN, 5)
LOOP = said(0, " We went", 1, " on and" * 20, 5, ending=fields.LOOPING)


def test_good_text_takes_one_search_without_timestamps():
    text, (request,) = decode(GOOD)
    assert texts(text) == [TEN] and not (request.timestamps or request.full_window or text.retries or text.unheard)


@pytest.mark.parametrize(
    ("bad", "timestamps"),
    [
        (said(0, " Blah blah blah blah.", 5, logprob=-1.5), False),
        (LOOP, True),
        (said(0, " on and" * 20, 5), True),
        (said(0, " ...", 5), True),
        (said(0, " one", 0.5), True),
        (said(0, " a", 1, " b c d e f", 1, " g h i j", 1, " k l", 5), True),
    ],
    ids=["improbable", "a loop", "repetitive", "blank", "incomplete", "misaligned"],
)
def test_suspect_text_is_searched_again_plainly(bad, timestamps):
    text, (first, plain) = decode(bad, GOOD, initial_prompt="On and on.", beam_size=1)
    assert texts(text) == [TEN] and text.retries == ("plain",) and first.context and first.full_window
    assert (plain.context, plain.options.beam_size, plain.cut_loops, plain.timestamps) == ((), 5, False, timestamps)


def test_a_script_of_several_bytes_a_letter_is_not_taken_for_repetition():
    hindi = " आज सुबह हम सब लोग बाज़ार गए और वहाँ से ताज़ी सब्ज़ियाँ, फल, दूध तथा कुछ मिठाइयाँ खरीदकर दोपहर तक घर लौट आए।"
    hindi += " शाम को बच्चों ने बगीचे में पौधे लगाए, फिर दादी ने उन्हें अपने बचपन की एक पुरानी कहानी सुनाई।"
    hindi += " अगले दिन तेज़ बारिश हुई, इसलिए कोई भी बाहर नहीं जा सका और सबने मिलकर घर की सफ़ाई करने का फ़ैसला किया।"
    hindi += " रात के खाने के बाद पिताजी ने बताया कि अगले महीने पूरा परिवार पहाड़ों पर घूमने जाएगा।"
    text, _ = decode(said(0, hindi, 25), speech=[(0, 25)], language="hi")
    assert text.segments[0].compression_ratio > 2.4


def test_timestamps_are_not_text():
    tokenizer, answer = tiny_checkpoint().tokenizer, GOOD.hypothesis
    tokens = (tokenizer.first_timestamp, *answer.tokens, tokenizer.first_timestamp + 250)
    stamped = Result(replace(answer, tokens=tokens, logprobs=(-0.2,) * 12), (0, *GOOD.token_times, 5))
    assert [segment.tokens for segment in decode(LOOP, stamped)[0].segments] == [answer.tokens]


def test_a_loop_that_nothing_cures_keeps_one_turn_and_the_rest_is_searched_again():
    text, _ = decode(LOOP, LOOP, said(0, OTHER, 3.8))
    assert texts(text) == [" We went on and", OTHER]


def test_repetition_that_ends_by_itself_is_halved_at_a_gap_and_otherwise_stands():
    chant, half = " Go team go!" * 8, said(0, " Go team go!" * 4, 5)
    assert "".join(texts(decode(*[said(0, chant, 10)] * 2, half, half, speech=[(0, 4.9), (5.1, 10)])[0])) == chant
    assert texts(decode(*[said(0, chant, 10)] * 2, speech=[(0, 10)])[0]) == [chant]


@pytest.mark.parametrize(
    ("first", "expected", "seconds"),
    [
        (said(0, TEN, 5), [TEN, OTHER], 3),
        (said(0, " one", 3.4, TEN[4:], 8), [OTHER, TEN], 3),
        (said(0, TEN[:19], 2, " five", 5.4, TEN[24:], 8), [TEN[:19], OTHER, TEN[19:]], 3),
        (said(0, TEN + " ele", 5.5, ending=fields.OUT_OF_ROOM), [TEN, OTHER], 3),
    ],
    ids=["after", "before", "inside", "out of room"],
)
def test_speech_that_the_text_leaves_out_is_searched_by_itself(first, expected, seconds):
    text, requests = decode(first, said(0, OTHER, 3), speech=[(0, 8)])
    assert texts(text) == expected and text.retries == ("omission",) and requests[1].full_window
    assert len(requests[1].audio) / SAMPLE_RATE == pytest.approx(seconds, abs=0.05)


def test_a_whole_utterance_is_an_omission_however_short():
    assert texts(decode(GOOD, said(1, " Yes.", 1.4), speech=[(0, 5), (6, 6.4)])[0]) == [TEN, " Yes."]


def test_the_words_at_the_edge_of_an_omission_are_not_doubled():
    text, _ = decode(GOOD, said(0, " Ten," + OTHER, 3), speech=[(0, 8)])
    assert texts(text) == [TEN, OTHER]


def test_a_number_that_is_read_slowly_is_no_omission():
    assert texts(decode(said(0, " The code is", 1, " 700", 5))[0]) == [" The code is 700"]


def test_a_sentence_s_first_word_stays_with_it_across_a_silence():
    answer = said(0, " Yes.", 1, " I", 1.8, " have", 3.3, " done it now.", 4.9)
    text, _ = decode(answer, speech=[(0, 1), (1.5, 1.7, 0.5), (9, 11)])
    assert [(round(each.start), each.text) for each in text.segments] == [(0, " Yes."), (9, " I have done it now.")]


@pytest.mark.parametrize("answer", [said(0, " Thank you.", 5, logprob=-1.2, no_speech=0.9), said(0, " ...", 5)])
def test_speech_with_no_text_is_reported(answer):
    text, _ = decode(answer, answer)
    assert texts(text) == [] and unheard(text) == [(0, 5)]


def test_a_guess_at_an_omission_is_reported_in_place_of_being_written():
    guess = said(0, OTHER, 3, logprob=-1.5)
    text, _ = decode(GOOD, guess, guess, speech=[(0, 8)])
    assert texts(text) == [TEN] and unheard(text) == [(5, 8)]


@pytest.mark.parametrize(
    ("found", "following", "kept"),
    [
        ("B, K", "bkr.", False),
        ("555", "5550142", False),
        ("7.", "7q", False),
        ("B", "code", True),
        ("no", "nothing", True),
    ],
)
def test_the_letters_of_a_spelled_word_are_no_omission(found, following, kept):
    words = [Word(0, 1, f" {word}", 1) for word in found.split()]
    segments = [with_words(Segment(0, 0, ""), words)]
    assert without_echoes(segments, [], [Word(1, 2, f" {following}", 1)]) == segments * kept


def test_reports_that_overlap_become_one():
    stretches = [Loss("doubtful", 4, 9), Loss("unheard", 12, 13), Loss("unheard", 1, 5), Loss("unheard", 6, 7)]
    assert reportable(stretches, []) == (Loss("unheard", 1, 9), Loss("unheard", 12, 13))


@pytest.mark.parametrize("seed", range(40))
def test_within_its_budget_all_speech_gets_text_or_a_report(seed):
    generator = random.Random(seed)
    edges = np.cumsum([generator.choice([0.2, 0.7, 2.5]) if i % 2 else generator.uniform(1.1, 6) for i in range(7)])
    speech = list(zip([0, *edges[1::2]], edges[::2], strict=True))

    def respond(request):
        start, end = sorted(generator.uniform(0, len(request.audio) / SAMPLE_RATE) for _ in range(2))
        words = "".join(
            f" {generator.choice(OTHER.split())}{chr(97 + i % 26)}" for i in range(int(3 * (end - start)) + 1)
        )
        ending, logprob = generator.choice([fields.ENDED, fields.OUT_OF_ROOM]), generator.choice([-0.2, -0.2, -2])
        return said(start, generator.choice([words, words, " ...", " a b" * 30]), end, ending=ending, logprob=logprob)

    text, requests = decode(speech=speech, respond=respond, word_timestamps=True)
    assert len(requests) == len(text.retries) + 1 <= 13
    told = [(each.start, each.end) for each in (*text.segments, *text.unheard)]
    for start, end in speech:
        missing = [not any(a - 0.05 <= time <= b + 0.05 for a, b in told) for time in np.arange(start, end, 0.1)]
        assert "1" * 20 not in "".join(str(int(each)) for each in missing)  # Under a second on each side of a word.


@pytest.mark.parametrize(
    ("words", "seconds", "doubt", "confidence", "kept"),
    [
        (" Two.", 0.4, 0.1, 0.1, True),
        (" Two.", 0.4, 0.4, 0.1, False),
        (" Two.", 0.4, 0.3, 0.4, True),
        (" Yahoo!", 1.5, 0.3, 0.4, False),
        (" On your marks.", 1.5, 0.3, 0.4, True),
        ("请你说吧", 1.5, 0.3, 0.4, True),
        (" Two.", 0.4, 0, 0.01, True),
    ],
)
def test_text_for_a_doubtful_sound_must_outweigh_the_doubt(words, seconds, doubt, confidence, kept):
    answer = said(0, words, seconds).hypothesis
    answer = Result(replace(answer, logprobs=(math.log(confidence), *answer.logprobs[1:])))
    text, _ = decode(answer, speech=[(0, seconds, doubt)], language="zh")
    assert (texts(text), [each.kind == "doubtful" for each in text.unheard]) == (
        ([words], []) if kept else ([], [True])
    )


@pytest.mark.parametrize(("first", "kept"), [(0.9, True), (0.05, False)])
def test_doubtful_words_that_were_accepted_are_not_lost_by_hearing_more(first, kept):
    def unsure(text, seconds, confidence):
        answer = said(0, text, seconds)
        logprobs = (math.log(confidence), *answer.hypothesis.logprobs[1:])
        return replace(answer, hypothesis=replace(answer.hypothesis, logprobs=logprobs))

    answers = iter([unsure(" 1 2", 1, first), unsure(" 1-2-8-3-0-3-6", 3, 0.1)])
    engine = decoding_with(lambda _: next(answers), [], scoring())
    transcriber = WindowTranscriber(engine, tiny_checkpoint(), TranscriptionOptions(language="en"))
    for speech in ([(0, 1, 0.3)], [(0, 1, 0.3), (1.2, 3, 0.3)]):
        text = asyncio.run(transcriber.live_final(*window_of(speech), Priority.FINAL))
    assert texts(text) == [" 1-2-8-3-0-3-6"] * kept


def test_a_phrase_for_a_murmur_must_be_probable_throughout():
    answer = said(0, " I love that picture.", 1.5, logprob=-0.65)
    assert texts(decode(answer, speech=[(0, 1.5, 0.1)])[0]) == []
    assert texts(decode(answer, speech=[(0, 1.5)])[0]) == [" I love that picture."]


@pytest.mark.parametrize(
    ("logprob", "doubt", "hidden", "silent", "kept"),
    [
        (-0.4, 0, -0.5, -0.5, False),
        (-0.1, 0.05, -0.3, -0.3, False),
        (-0.1, 0, -0.3, -0.3, True),
        (-0.4, 0, -0.5, -5, True),
    ],
    ids=["invented", "for a noise", "clearly said", "heard through the padding"],
)
def test_text_that_silence_also_gives_is_reported_and_not_written(logprob, doubt, hidden, silent, kept):
    thanks = said(0, " Thank you.", 1, logprob=logprob)
    text, _ = decode(speech=[(0, 1, doubt)], respond=lambda _: thanks, score=scoring(hidden, silent))
    assert (texts(text), unheard(text)) == (([" Thank you."], []) if kept else ([], [(0, 1)]))


def test_a_copy_of_the_lead_in_gives_way_to_what_is_heard_alone():
    def score(request):
        return scoring(hidden=-0.2 if request.prefix else -9)(request)

    first, other = GOOD, said(0, OTHER, 5)
    text, led = decode_live(first, first, other, finals=2, score=score)
    assert (texts(text), led) == ([OTHER], [False, True, False])
    repeated, _ = decode_live(first, first, first, finals=2, score=score)
    assert texts(repeated) == [TEN]


def test_a_repeat_that_comes_from_its_audio_needs_no_second_search():
    text, led = decode_live(GOOD, GOOD, finals=2)
    assert (texts(text), led) == ([TEN], [False, True])


def test_a_bad_final_is_no_lead_in():
    guess = said(0, OTHER, 5, logprob=-1.5)
    text, led = decode_live(GOOD, guess, guess, guess, GOOD, finals=3)
    assert (texts(text), led) == ([TEN], [False, True, False, False, False])


@pytest.mark.parametrize(("latin", "kept"), [(" Tóngó guzpilá.", False), (" See you on Monday.", True)])
def test_a_given_language_is_searched_again_in_its_own_script(latin, kept):
    answers = [said(0, latin, 2), said(0, " टॉम को कुछ पिलाओ", 2)][: 2 - kept]
    text, requests = decode(*answers, speech=[(0, 2)], language="hi")
    assert texts(text) == [latin if kept else " टॉम को कुछ पिलाओ"]
    assert [bool(each.banned_scripts & scripts.LATIN) for each in requests] == [False, True][: 2 - kept]


def test_the_edge_of_a_word_is_neither_searched_nor_reported():
    text, _ = decode(said(2, TEN, 5), speech=[(0, 0.03), (2, 5)])
    assert texts(text) == [TEN] and not text.unheard


def test_a_poor_echo_of_the_words_around_it_is_no_loss():
    echo = said(0, " ten", 1.5, logprob=-1.5)
    text, _ = decode(GOOD, echo, echo, speech=[(0, 6.5)])
    assert texts(text) == [TEN] and not text.unheard


def test_no_loss_lies_inside_a_segment():
    around = said(0, TEN[:19], 2, " five", 4.4, TEN[24:], 6)
    breath, _ = decode(around, speech=[(0, 2), (2.2, 3.8, 0.3), (4, 6)])
    assert (texts(breath), unheard(breath)) == ([TEN], [])
    lost, _ = decode(around, *[said(0, " ...", 2)] * 2, speech=[(0, 2), (2.2, 3.8), (4, 6)])
    assert (texts(lost), unheard(lost)) == ([TEN[:19], TEN[19:]], [(2, 4)])
