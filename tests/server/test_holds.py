"""Utterances that are held open past a pause, in each protocol. The audio alone ends a hold, so nothing is timed."""

import itertools
import json
import time
from contextlib import suppress

import numpy as np
import pytest
from deepgram.listen.v1.types import ListenV1Finalize
from websockets.exceptions import ConnectionClosed

from tests import scripted
from tests.scripted import say
from tests.server.clients import encoded, raw, streaming
from tests.server.test_deepgram import RAW, finals, finish, listening, send, text_of, until
from tests.server.test_openai_realtime import realtime
from tests.support import silence


@pytest.fixture(autouse=True)
def _numbers_and_a_full_stop(monkeypatch):
    monkeypatch.setattr(scripted, "WORDS", [*scripted.WORDS[:-4], "five", "seven", "nine", "done."])


def spoken(*parts):
    """Each part is a text, or seconds of silence."""
    return np.concatenate([say(part) if isinstance(part, str) else silence(part) for part in parts])


def dictation():
    return spoken("apple five", 0.9, "seven", 0.9, "nine", 2, "bread", 0.9)


WHOLE, SPLIT = ["apple five seven nine", "bread"], ["apple five", "seven", "nine", "bread"]
DIGITS = ["apple 5", "7", "9", "bread"]


def texts(segments):
    return [each["text"].strip() for each in segments]


def shown(stream, text):
    stream.receive_until(lambda: text in texts(stream.segments))


@pytest.mark.parametrize(
    ("first", "handshake", "held"),
    [
        ("apple five", {}, True),
        ("apple", {}, False),
        ("apple five", {"vad_parameters": {"min_silence_duration_ms": 500}}, False),
        ("apple", {"whole_sentences": True}, True),
        ("apple", {"whole_sentences": True, "vad_parameters": {"min_silence_duration_ms": 400}}, True),
    ],
)
def test_whisperlive_shows_held_text_at_once_and_completes_it_with_what_follows(server, first, handshake, held):
    with streaming(server, **handshake) as stream:
        stream.send(spoken(first, 0.9))
        shown(stream, first)
        if not held:
            stream.receive_until(lambda: stream.completed)
        stream.send(spoken("nine", 2))
        stream.receive_until(lambda: stream.text.endswith("nine"))
    assert texts(stream.completed) == ([f"{first} nine"] if held else [first, "nine"])


def test_whole_sentences_can_be_turned_on_and_off_in_a_stream(server):
    with streaming(server) as stream:
        for is_on in ("yes", True):
            stream.websocket.send(json.dumps({"type": "configure", "whole_sentences": is_on}))
        assert "whole_sentences" in stream.receive()["message"] and stream.receive()["message"] == "CONFIGURED"
        stream.send(spoken("apple", 0.9, "bread", 2))
        stream.receive_until(lambda: stream.completed)
        stream.websocket.send(json.dumps({"type": "configure", "whole_sentences": None}))
        stream.send(spoken("chair", 0.9))
        stream.receive_until(lambda: stream.text.endswith("chair"))
    assert texts(stream.completed) == ["apple bread", "chair"]


@pytest.mark.parametrize("ending", ["drain", "end of audio", "no more audio"])
def test_held_text_is_completed_however_the_stream_ends(server, ending):
    with streaming(server, whole_sentences=True, flush_after_seconds=0.1 if "more" in ending else None) as stream:
        stream.send(spoken("apple bread", 0.9), 2**20)
        shown(stream, "apple bread")
        if ending == "drain":
            server.service.drain()
            assert stream.until_closed() == 1012
        elif ending == "end of audio":
            stream.finish()
        stream.receive_until(lambda: stream.completed)
    assert stream.text == "apple bread"


def test_a_drain_after_a_held_utterance_has_resumed_completes_it_up_to_the_pause(server):
    with streaming(server, whole_sentences=True) as stream:
        stream.send(spoken("apple bread", 0.9, "chair dance earth"))
        stream.receive_until(lambda: any("chair" in text for text in texts(stream.segments)))
        server.service.drain()
        with suppress(ConnectionClosed):  # The speaker goes on until the server stops it.
            for word in itertools.cycle(("field", "glass")):
                stream.send(say(word))
                time.sleep(0.05)
        assert stream.until_closed() == 1012
    assert stream.text == "apple bread" and stream.segments[-1]["text"].startswith(" chair dance earth")


@pytest.mark.parametrize("drains", [False, True])
def test_a_hold_on_one_channel_keeps_the_order_and_the_words_of_both(server, drains):
    audio = np.stack([spoken("apple five", 0.9, "nine", 0.9), spoken(0.3, "bread", 2.1)], axis=1)
    with streaming(server, channels=2, split_channels=True) as stream:
        stream.send(audio)
        shown(stream, "bread")
        shown(stream, "apple five nine")
        assert not stream.completed
        server.service.drain() if drains else stream.send(np.zeros((16000, 2), np.float32))
        stream.receive_until(lambda: len(stream.completed) == 2)
    assert [(each["channel"], each["text"]) for each in stream.completed] == [(0, " apple five nine"), (1, " bread")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"smart_format": "true"}, ["apple 579", "bread"]),
        ({"numerals": "true"}, ["apple 579", "bread"]),
        ({}, WHOLE),
        ({"smart_format": "true", "request_options": {"additional_query_parameters": {"no_delay": "true"}}}, DIGITS),
        ({"smart_format": "true", "endpointing": 500}, DIGITS),
    ],
)
def test_deepgram_gives_a_number_in_one_result_unless_the_client_sets_the_pause(server, options, expected):
    with listening(server, **RAW, language="en", vad_events="true", **options) as live:
        send(live, raw(dictation()))
        messages = finish(live)
    assert [(text_of([each]), each.speech_final) for each in finals(messages)] == [(text, True) for text in expected]
    assert sum(each.type == "SpeechStarted" for each in messages) == len(expected)


def test_deepgrams_utterance_end_waits_for_a_held_number(server):
    options = {"smart_format": "true", "interim_results": "true", "utterance_end_ms": 1000, "language": "en"}
    with listening(server, **RAW, **options) as live:
        send(live, raw(spoken("apple five", 1.3, "nine", 2)))
        *before, final, end = until(live, lambda message: message.type == "UtteranceEnd")
        assert [each.type for each in finish(live)] == ["Metadata"]
    assert not finals(before) and (text_of([final]), final.speech_final) == ("apple 59", True)
    assert end.last_word_end == pytest.approx(2.2, abs=0.1)


def test_finalize_ends_the_hold_of_its_channel_alone(server):
    both = np.stack([spoken("apple five", 0.9), spoken("bread seven", 0.9)], axis=1)
    with listening(server, **RAW, channels=2, multichannel="true", smart_format="true", language="en") as live:
        send(live, encoded(both, "RAW"))
        live.send_finalize(ListenV1Finalize(type="Finalize", channel=0))
        send(live, encoded(np.stack([spoken("nine")] * 2, axis=1), "RAW"))
        results = sorted(finals(finish(live)), key=lambda each: each.channel_index)
    assert [(text_of([each]), each.from_finalize) for each in results] == [
        ("apple 5", True),
        ("9", False),
        ("bread 79", False),
    ]


def turns(session, count):
    """Each turn's transcript and the end of its speech, once its events are seen to be whole."""
    events = [event for _ in range(count) for event in session.until("completed")]
    items = {}
    for event in events:
        items.setdefault(getattr(event, "item_id", None) or event.item.id, []).append(event)
    for own in items.values():
        kinds = [event.type.rpartition(".")[2] for event in own if not event.type.endswith("delta")]
        assert kinds == ["speech_started", "speech_stopped", "committed", "added", "completed"]
        assert "".join(getattr(event, "delta", "") for event in own) == own[-1].transcript
    return [own[-1].transcript for own in items.values()], [e.audio_end_ms for e in events if "stopped" in e.type]


@pytest.mark.parametrize(("pause", "expected"), [({}, WHOLE), ({"silence_duration_ms": 500}, SPLIT)])
def test_realtime_gives_a_number_in_one_turn(server, pause, expected):
    with realtime(server, transcription={"language": "en"}, turn_detection={"type": "server_vad", **pause}) as session:
        session.append(dictation())
        transcripts, ends = turns(session, len(expected))
    assert transcripts == expected and ends[-2:] == pytest.approx([3250, 5550], abs=150)


@pytest.mark.parametrize(("eagerness", "seconds"), [("high", 2), ("auto", 3.05), ("low", 6)])
def test_semantic_vad_waits_for_an_unfinished_turn_by_its_eagerness(server, eagerness, seconds):
    detection = {"type": "semantic_vad", "eagerness": eagerness}
    with realtime(server, transcription={"language": "en"}, turn_detection=detection) as session:
        session.append(spoken("apple", seconds - 0.3, "bread done.", 1.1, "chair", seconds + 0.3, "done.", 1.1))
        assert turns(session, 3)[0] == ["apple bread done.", "chair", "done."]


@pytest.mark.parametrize("ending", ["commit", "clear"])
@pytest.mark.parametrize("detection", [None, {"type": "server_vad"}, {"type": "semantic_vad"}])
def test_a_commit_or_a_clear_takes_the_held_turn(server, detection, ending):
    with realtime(server, transcription={"language": "en"}, turn_detection=detection) as session:
        session.append(spoken("apple five", 0.9))
        getattr(session.buffer, ending)()
        session.append(spoken("nine"))
        session.buffer.commit()
        if ending == "commit":
            assert session.transcript() == "apple five"
        assert session.transcript() == "nine"
