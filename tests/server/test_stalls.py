"""Stalls, changes, failures and back-pressure in mid-speech, with default settings, over real sockets."""

import time
from contextlib import ExitStack

import numpy as np

from tests.scripted import hear, say, speech
from tests.server.clients import encoded, metrics, raw, sentences, streaming, upload
from tests.server.running import wait_until
from tests.server.test_deepgram import RAW, finals, finish, listening, send, text_of, until
from tests.server.test_openai_realtime import realtime
from tests.support import silence
from whisper_trt.errors import DecodingError
from whisper_trt.transcription.live import session as live_session

TEXT = "apple bread chair"
FIRST, REST = np.split(say(TEXT), [7200])  # In the middle of the second word.


def test_a_stall_in_mid_word_cuts_nothing_in_any_protocol(server):
    with ExitStack() as stack:
        whisperlive, session = stack.enter_context(streaming(server)), stack.enter_context(realtime(server))
        deepgram = stack.enter_context(listening(server, **RAW))
        for part, seconds in ((FIRST, 2.5), (np.concatenate([REST, silence(2)]), 0)):
            whisperlive.send(part)
            send(deepgram, raw(part))
            session.append(part)
            time.sleep(seconds)
        assert (whisperlive.finish(), len(whisperlive.completed), session.transcript()) == (TEXT, 1, TEXT)
        assert [(text_of([each]), each.speech_final) for each in finals(finish(deepgram))] == [(TEXT, True)]


def test_a_client_that_has_stopped_in_speech_gets_its_last_words(server, monkeypatch):
    monkeypatch.setattr(live_session, "_STOP_IN_SPEECH", 1.2)
    with realtime(server) as session, listening(server, **RAW) as deepgram:
        session.append(say(TEXT))
        send(deepgram, raw(say(TEXT)))
        assert session.transcript() == text_of(until(deepgram, lambda message: message.speech_final)) == TEXT


def test_a_realtime_update_in_mid_word_applies_from_the_next_turn(server, model):
    with realtime(server, transcription={"language": "en"}) as session:
        session.append(FIRST)
        assert session.configure(transcription={"language": "de", "keywords": ["Bonn"]}).type == "session.updated"
        session.append(REST, silence(1), say("dance"), silence(1))
        turns = [session.until("completed")[-1].to_dict(warnings=False) for _ in range(2)]
    assert [(each["transcript"], each["languages"][0]["code"]) for each in turns] == [(TEXT, "en"), ("dance", "de")]


def test_a_channel_that_holds_the_sender_cuts_no_word_on_another(serve, model, monkeypatch):
    monkeypatch.setattr(live_session, "_STOP_IN_SPEECH", 0.3)
    server, (right, text) = serve(max_buffer_seconds=40), speech(140)
    left, _ = speech(150, seed=1)
    audio = np.stack([left, np.concatenate([silence(3), right])], axis=1)
    model.engine.running.clear()
    with streaming(server, channels=2, split_channels=True) as stream:
        stream.send(audio)
        wait_until(lambda: metrics(server)["audio_seconds_total stream"] > 40)
        time.sleep(1)
        model.engine.running.set()
        stream.finish()
    by_start = {each["start"]: each["text"] for each in stream.segments if each["completed"] and each["channel"]}
    assert "".join(by_start.values()).strip() == text


def test_a_long_silence_and_then_unbroken_speech_fit_a_small_buffer(serve):
    audio, text = speech(100)
    with listening(serve(max_buffer_seconds=45), **RAW) as live:
        send(live, raw(np.concatenate([silence(35), audio])), 16_000)
        assert text_of(finish(live)) == text


def test_received_counts_audio_that_waits_its_turn(serve, model):
    model.engine.running.clear()
    audio, _ = sentences(18)
    with streaming(serve(max_buffer_seconds=40), heartbeat_seconds=0.1) as stream:
        stream.send(audio)
        stream.receive_until(lambda: stream.messages[-1].get("received") == round(len(audio) / 16000, 3))
    assert stream.messages[-1]["done_until"] == 0


def fails_on_chair(request):
    return DecodingError("No room.") if is_in(request.audio[request.prefix_samples :], "chair") else None


def is_in(audio, word):
    return word in [each for each, _, _ in hear(audio)]


def test_a_failed_window_leaves_the_rest_of_a_realtime_turn(server, model):
    model.engine.refuse = fails_on_chair
    with realtime(server, turn_detection=None, transcription={"language": "en"}) as session:
        session.append(say("apple"), silence(1), say("chair"), silence(1), say("dance"))
        session.buffer.commit()
        turn = session.until("completed", "failed")[-1].to_dict(warnings=False)
    assert (turn["transcript"], [each["kind"] for each in turn["losses"]]) == ("apple dance", ["failed"])
    assert (
        turn["losses"][0]["start"] < 1.3 and 1.6 < turn["losses"][0]["end"] < 2.6 and "No room." in turn["warnings"][0]
    )


def test_a_failed_window_leaves_the_rest_of_an_upload(server, model):
    model.engine.refuse = fails_on_chair
    parts = [
        part for text in ("apple bread", "chair dance", "earth field") for part in (say(f"{text} " * 45), silence(1))
    ]
    for language in ("en", "auto"):
        answer = upload(server, encoded(np.concatenate(parts)), language=language).json()
        assert answer["text"].split() == ["apple", "bread"] * 45 + ["earth", "field"] * 45
        ((kind, start, end),) = [(each["kind"], each["start"], each["end"]) for each in answer["losses"]]
        assert kind == "failed" and 27 < start <= 28 and 55 <= end < 56 and "No room." in answer["warnings"][0]
    assert metrics(server)["errors_total decoding_failed"] == 2
