"""A turn that the server cuts off keeps its words, and is never reported as finished."""

import numpy as np
import pytest
from deepgram.listen.v1.types import ListenV1Finalize
from websockets.exceptions import ConnectionClosed, ConnectionClosedError

from tests.server.clients import metrics, raw, streaming
from tests.server.running import wait_until
from tests.server.test_deepgram import RAW, finals, listening, send, text_of
from tests.server.test_holds import _numbers_and_a_full_stop, spoken  # noqa: F401
from tests.server.test_openai_realtime import realtime
from whisper_trt.errors import DecodingError

# What follows a finished turn, and its words.
OPEN_TURNS = {
    "in speech": (["chair dance"], "chair dance"),
    "in a short gap": (["chair dance", 0.3], "chair dance"),
    "held": (["chair five", 1.3], "chair five"),
    "held and resumed": (["chair five", 0.9, "nine"], "chair five nine"),
}
each_open_turn = pytest.mark.parametrize(("parts", "words"), OPEN_TURNS.values(), ids=OPEN_TURNS)


def drain_after(server, audio):
    wait_until(lambda: metrics(server)["audio_seconds_total stream"] > len(audio) / 16000 - 0.032)  # Less may be kept.
    server.service.drain()


def until_closed(connection):
    messages = []
    with pytest.raises(ConnectionClosed):
        while True:
            messages.append(connection.recv())
    return messages


@each_open_turn
def test_deepgram_gets_a_final_result_but_no_end_of_speech(server, parts, words):
    options = {"smart_format": "true", "interim_results": "true", "utterance_end_ms": 1000, "language": "en"}
    with listening(server, **RAW, **options) as live:
        send(live, raw(audio := spoken("apple bread", 2, *parts)))
        drain_after(server, audio)
        messages = [each for each in until_closed(live) if each]
    results, words = finals(messages), words.replace("five", "5").replace(" nine", "9")
    assert [(text_of([each]), each.speech_final) for each in results] == [("apple bread", True), (words, False)]
    assert [each.last_word_end < 1 for each in messages if each.type == "UtteranceEnd"] == [True]


def test_a_turn_that_finalize_ended_is_finished_though_its_text_comes_after_the_signal(server, model):
    model.engine.running.clear()
    with listening(server, **RAW, language="en") as live:
        send(live, raw(spoken("apple bread")))
        live.send_finalize(ListenV1Finalize(type="Finalize"))
        wait_until(lambda: model.engine.windows)
        server.service.drain()
        model.engine.running.set()
        [result] = finals(filter(None, until_closed(live)))
    assert (text_of([result]), result.speech_final) == ("apple bread", True)


def test_the_time_limit_cuts_a_turn_off_too(serve):
    with listening(serve(max_stream_seconds=1), **RAW, language="en") as live:
        send(live, raw(spoken("apple bread")))
        messages = []
        with pytest.raises(ConnectionClosedError, match="1011"):
            messages.extend(filter(None, live))
    [result] = finals(messages)
    assert (text_of([result]), result.speech_final) == ("apple bread", False)


def by_item(events):
    """The kinds of each item's events other than deltas, and what its deltas spell."""
    items = {}
    for event in events:
        items.setdefault(getattr(event, "item_id", None) or event.item.id, []).append(event)
    return [
        (
            [event.type.rpartition(".")[2] for event in own if not event.type.endswith("delta")],
            "".join(getattr(event, "delta", "") for event in own),
        )
        for own in items.values()
    ]


@each_open_turn
def test_realtime_gets_the_text_but_no_commit(server, parts, words):
    with realtime(server, transcription={"language": "en"}) as session:
        session.append(audio := spoken("apple bread", 2, *parts))
        drain_after(server, audio)
        assert by_item(until_closed(session.connection)) == [
            (["speech_started", "speech_stopped", "committed", "added", "completed"], "apple bread"),
            (["speech_started", "completed"], words),
        ]


@pytest.mark.parametrize("fails", [False, True])
def test_realtime_commits_nothing_for_a_client_that_commits_by_hand(server, model, fails):
    model.engine.refuse = lambda _: DecodingError("Scripted.") if fails else None
    with realtime(server, turn_detection=None) as session:
        session.append(audio := spoken("apple", 1, "bread"))
        drain_after(server, audio)
        assert by_item(until_closed(session.connection)) == [
            (["failed"], "") if fails else (["completed"], "apple bread")
        ]


@each_open_turn
@pytest.mark.parametrize("split", [False, True])
def test_whisperlive_gets_segments_that_are_marked(server, parts, words, split, monkeypatch):
    monkeypatch.setattr("whisper_trt.server.live.runner._NEXT_FRAME_SECONDS", 0)
    audio = spoken("apple bread", 2, *parts)
    with streaming(server, channels=1 + split, split_channels=split) as stream:
        stream.send(np.stack([audio, 0 * audio], axis=1) if split else audio)
        stream.receive_until(lambda: stream.completed and stream.segments[-1]["text"].strip().startswith("chair"))
        drain_after(server, audio)
        assert stream.until_closed() == 1012
    first, *rest = stream.completed
    assert (first["text"], "cut_off" in first, stream.text) == (" apple bread", False, f"apple bread {words}")
    assert rest[-1]["cut_off"] is True
