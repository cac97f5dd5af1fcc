"""Realtime transcription through OpenAI's SDK."""

import base64
from contextlib import contextmanager

import numpy as np
import openai
import pytest
from websockets.exceptions import ConnectionClosed

from tests.scripted import say, speech
from tests.server.clients import healthy_stream, raw, sentences
from tests.support import silence
from whisper_trt.errors import DecodingError

TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Realtime:
    def __init__(self, connection):
        self.connection, self.buffer = connection, connection.input_audio_buffer
        self.created = connection.recv()

    def configure(self, **changes):
        self.connection.session.update(session={"type": "transcription", "audio": {"input": changes}}, event_id="mine")
        return self.until("session.updated", "error")[-1]

    def append(self, *parts, subtype="PCM_16", rate=24000):
        data = raw(np.concatenate(parts), subtype, rate)
        for start in range(0, len(data), 4801):
            self.buffer.append(audio=base64.b64encode(data[start : start + 4801]).decode())

    def until(self, *endings):
        events = [self.connection.recv()]
        while not events[-1].type.endswith(endings):
            events.append(self.connection.recv())
        assert len({event.event_id for event in events} - {None}) == len(events)
        return events

    def transcript(self):
        return self.until("completed", "error")[-1].transcript


@contextmanager
def realtime(server, **configuration):
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client,
        client.realtime.connect(extra_query={"intent": "transcription"}) as connection,
    ):
        session = Realtime(connection)
        if configuration:
            assert session.configure(**configuration).type == "session.updated"
        yield session


def fields(event):
    return {key: value for key, value in event.to_dict(warnings=False).items() if key != "event_id"}


def test_the_session_reports_its_whole_configuration(server, model, accepted):
    vad = {"type": "server_vad", "threshold": 0.5, "prefix_padding_ms": 300, "silence_duration_ms": 500}
    with realtime(server) as session:
        created = fields(session.created)
        assert created["type"] == "session.created" and created["session"].pop("id").startswith("sess_")
        expected = {
            "format": {"type": "audio/pcm", "rate": 24000},
            "transcription": {"model": model.engine.checkpoint.name},
            "turn_detection": vad,
            "noise_reduction": None,
        }
        assert created["session"] == {
            "type": "transcription",
            "object": "realtime.transcription_session",
            "audio": {"input": expected},
            "include": None,
        }
        wanted = {"language": "de", "prompt": "Hallo.", "keywords": ["Bonn"]}
        session.configure(transcription=wanted | {"model": "gpt-live-transcribe"})
        updated = session.configure(turn_detection={"type": "server_vad", "threshold": 0.7, "create_response": False})
        expected["transcription"] |= wanted
        vad["threshold"] = 0.7
        assert fields(updated)["session"]["audio"]["input"] == expected
        session.append(say("apple"), silence(1))
        session.transcript()
    options = model.engine.requests[-1].options
    assert (options.language, accepted[-1].initial_prompt, accepted[-1].terms) == ("de", "Hallo.", (("Bonn", 1),))
    assert options.vad_threshold == 0.7


def test_every_field_of_a_detected_turn(server):
    with realtime(server) as session:
        previous = None
        for start, text in ((1000, "apple bread"), (3600, "chair dance")):
            session.append(silence(1), say(text), silence(1))
            started, stopped, committed, added, delta, completed = map(fields, session.until("completed"))
            item = {"item_id": started["item_id"]}
            start_ms, end_ms = pytest.approx(start - 300, abs=100), pytest.approx(start + 850, abs=150)
            assert started == {"type": "input_audio_buffer.speech_started", **item, "audio_start_ms": start_ms}
            assert stopped == {"type": "input_audio_buffer.speech_stopped", **item, "audio_end_ms": end_ms}
            assert committed == {"type": "input_audio_buffer.committed", **item, "previous_item_id": previous}
            assert added == {
                "type": "conversation.item.added",
                "previous_item_id": previous,
                "item": {
                    "id": item["item_id"],
                    "object": "realtime.item",
                    "type": "message",
                    "role": "user",
                    "status": "completed",
                    "content": [{"type": "input_audio", "transcript": None}],
                },
            }
            assert delta == {"type": f"{TRANSCRIPTION}.delta", **item, "content_index": 0, "delta": text}
            assert completed == {
                "type": f"{TRANSCRIPTION}.completed",
                **item,
                "content_index": 0,
                "transcript": text,
                "usage": {"type": "duration", "seconds": pytest.approx(1.15, abs=0.2)},
                "languages": [{"code": "en"}],
            }
            assert item["item_id"] != previous
            previous = item["item_id"]


def test_a_fast_sender_gets_one_item_for_each_turn(server, model):
    model.engine.delay = 0.02
    with realtime(server) as session:
        session.append(sentences(5)[0], say("apple bread"))
        session.buffer.commit()
        assert [session.transcript() for _ in range(6)] == [*(speech(8, seed)[1] for seed in range(5)), "apple bread"]


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_g711(server, kind, subtype):
    with realtime(server, format={"type": kind}) as session:
        session.append(say("apple bread"), silence(1), subtype=subtype, rate=8000)
        assert session.transcript() == "apple bread"


def test_a_manual_turn_may_be_long_and_has_deltas_before_its_commit(server):
    audio, text = sentences(12)
    with realtime(server, turn_detection=None) as session:
        session.append(audio, say("apple"))
        events = session.until("delta")
        assert len(events) == 1
        session.buffer.commit()
        events += session.until("completed")
    others = [event.type for event in events if not event.type.endswith("delta")]
    assert others == ["input_audio_buffer.committed", "conversation.item.added", f"{TRANSCRIPTION}.completed"]
    assert "".join(getattr(event, "delta", "") for event in events) == events[-1].transcript == text + " apple"
    assert events[-1].usage.seconds == pytest.approx(len(audio) / 16000 + 0.3, abs=0.002)
    assert {getattr(event, "item_id", None) or event.item.id for event in events} == {events[0].item_id}


@pytest.mark.parametrize("turn_detection", [None, {"type": "server_vad"}])
def test_commit_and_clear(server, turn_detection):
    with realtime(server, turn_detection=turn_detection) as session:
        session.append(say("apple bread"))
        session.buffer.commit()
        session.append(say("chair dance"))
        session.buffer.clear()
        session.buffer.commit(event_id="empty")
        session.append(silence(0.5))
        session.buffer.commit()
        session.append(say("earth field"))
        session.buffer.commit()
        assert session.transcript() == "apple bread"
        *before, cleared, refused = session.until("error")
        assert all(event.type.endswith("speech_started") for event in before)
        assert fields(cleared) == {"type": "input_audio_buffer.cleared"}
        assert (refused.error.code, refused.error.event_id) == ("input_audio_buffer_commit_empty", "empty")
        assert [session.transcript(), session.transcript()] == ["", "earth field"]


def test_a_change_of_format_in_mid_turn_loses_nothing(server):
    with realtime(server, turn_detection=None) as session:
        session.append(say("apple bread"))
        session.configure(format={"type": "audio/pcmu"})
        session.append(say("chair"), subtype="ULAW", rate=8000)
        session.buffer.commit()
        assert session.transcript() == "apple bread chair"


def test_a_failed_turn_does_not_end_the_session(server, model):
    with realtime(server) as session:
        model.engine.refuse = lambda request: DecodingError("No room.")
        session.append(say("apple"), silence(1))
        started, *_, failed = session.until("failed")
        error = {"type": "server_error", "code": "decoding_failed", "message": "No room.", "param": None}
        assert (failed.item_id, failed.content_index, failed.error.to_dict()) == (started.item_id, 0, error)
        model.engine.refuse = lambda request: None
        session.append(say("bread"), silence(1))
        assert session.transcript() == "bread"


def test_bad_events_are_named_and_change_nothing(server):
    with healthy_stream(server), realtime(server) as session:
        for changes, name in (
            ({"transcription": {"language": "xx"}}, "transcription.language"),
            ({"transcription": {"languages": ["en"], "language": "de"}}, "transcription.languages"),
            ({"transcription": {"keywords": [1]}}, "transcription.keywords"),
            ({"transcription": {"prompt": "a" * 10_001}}, "transcription.prompt"),
            ({"format": {"type": "audio/opus"}}, "format.type"),
            ({"format": {"type": "audio/pcm", "rate": 1}}, "format.rate"),
            ({"turn_detection": {"type": "other_vad"}}, "turn_detection.type"),
            ({"turn_detection": {"type": "server_vad", "threshold": 2}}, "turn_detection.threshold"),
        ):
            error = session.configure(**changes).error
            assert (error.type, error.param) == ("invalid_request_error", f"session.audio.input.{name}")
            assert error.event_id == "mine"
        session.buffer.append(audio="not base64!")
        assert session.connection.recv().error.message == "audio must be base64 text."
        session.connection.response.create()
        assert "not 'response.create'" in session.connection.recv().error.message
        session.append(say("apple"), silence(1))
        assert session.transcript() == "apple"


def test_a_full_server_says_so(serve):
    server = serve(max_clients=1)
    with realtime(server), pytest.raises(ConnectionClosed, match=r"1013 .* The server is full"), realtime(server):
        pass


def test_a_drain_completes_a_turn_that_was_not_committed(server):
    with realtime(server, turn_detection=None) as session:
        session.append(say("apple"), silence(1), say("bread"))
        session.configure()
        server.service.drain()
        assert session.transcript() == "apple bread"
        with pytest.raises(ConnectionClosed, match=r"1012 .* shutting down"):
            session.connection.recv()


def test_log_probabilities_spell_each_delta_and_the_turn(server):
    with realtime(server) as session:
        include = ["item.input_audio_transcription.logprobs"]
        session.connection.session.update(session={"type": "transcription", "include": include})
        assert session.until("session.updated")[-1].session.include == include
        session.append(say("apple bread"), silence(1))
        for event in session.until("completed")[-2:]:
            assert [(each.token, each.logprob) for each in event.logprobs] == [(" apple", -0.1), (" bread", -0.1)]


def test_semantic_vad_is_reported_and_can_be_left(server):
    with realtime(server) as session:
        usual = fields(session.created)["session"]["audio"]["input"]["turn_detection"]
        for asked, expected in (
            ({"type": "semantic_vad"}, {"type": "semantic_vad", "eagerness": "auto"}),
            ({"eagerness": "low"}, {"type": "semantic_vad", "eagerness": "low"}),
            ({"type": "server_vad"}, usual),
        ):
            updated = session.configure(turn_detection=asked)
            assert fields(updated)["session"]["audio"]["input"]["turn_detection"] == expected


@pytest.mark.parametrize("name", ["gpt-live-transcribe", "gpt-realtime-whisper"])
def test_a_model_with_no_turn_detection_gives_one_completion_for_one_commit(server, name):
    audio, text = sentences(3)
    with realtime(server, transcription={"model": name}) as session:
        session.append(audio)
        session.buffer.commit()
        assert session.transcript() == text
