import json

from whisper_trt.results import Segment
from whisper_trt.server.whisperlive.messages import MessageWriter
from whisper_trt.transcription.events import LanguageDetected, Partial, Reason, Text, TurnEnded, TurnSettled

SETTLED = TurnSettled(TurnEnded(Reason.PAUSE, 1))


def messages(*events):
    captions = MessageWriter('a "quoted" uid', 10)
    return [json.loads(message) for event in events for message in captions.messages(event)]


def test_segments_never_overlap_or_lack_length_after_rounding():
    *_, last = messages(Text(Segment(1.0001, 1.0004, " a")), Text(Segment(1.0004, 2, " b")))
    assert [(s["start"], s["end"]) for s in last["segments"]] == [("1.000", "1.001"), ("1.001", "2.000")]
    assert last["uid"] == 'a "quoted" uid'


def test_a_revised_language_travels_with_the_segments():
    first, second = messages(LanguageDetected("nl", 0.4), LanguageDetected("de", 0.9), Partial(Segment(0, 1, " Ja")))
    assert first["language"] == "nl"
    assert second.keys() == {"uid", "segments", "detected_language"} and second["detected_language"] == "de"


def test_a_partial_that_comes_to_nothing_is_blanked_once():
    _, blank = messages(Partial(Segment(0, 1, " uh")), SETTLED, SETTLED)
    assert blank["segments"] == [{"start": "0.000", "end": "0.000", "text": "", "completed": False, "steady_text": ""}]


def test_a_partial_that_was_right_is_not_sent_again():
    segment = Segment(0, 1, " Yes.")
    sent = messages(Partial(segment), Text(segment), SETTLED)
    assert [[s["completed"] for s in message["segments"]] for message in sent] == [[False], [True]]


def test_a_partial_says_which_of_its_text_is_steady():
    events = Partial(Segment(0, 1, "好😀吗"), 2), Text(Segment(0, 1, "好的")), Partial(Segment(1, 2, "好的"), 1)
    last = [message["segments"][-1] for message in messages(*events)]
    assert [each.get("steady_text") for each in last] == ["好😀", "好的", None, " 好"]


def test_text_that_waits_for_another_channel_is_steady():
    writer, partial = MessageWriter("u", 0, 2), Segment(2, 3, " c d")
    events = Text(Segment(1, 2, " a b")), Partial(partial), Partial(partial, 2)
    sent = [json.loads(message)["segments"][0] for event in events for message in writer.messages(event)]
    assert [each["steady_text"] for each in sent] == [" a b", " a b", " a b c"] and sent[-1]["text"] == " a b c d"
