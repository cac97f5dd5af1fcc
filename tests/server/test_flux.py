"""`/v2/listen` through Deepgram's SDK. The audio alone ends a turn, so nothing is timed."""

import json
import random
import re
from contextlib import contextmanager

import pytest
from deepgram import DeepgramClient, DeepgramClientEnvironment
from websockets.exceptions import InvalidStatus

from tests import scripted
from tests.scripted import tiny_checkpoint
from tests.server.clients import connected, raw
from tests.server.test_deepgram import RAW, finals, finish, listening, send, text_of, until
from tests.server.test_holds import spoken
from tests.transcription.live.rig import Rig
from whisper_trt.errors import DecodingError
from whisper_trt.server.deepgram.flux_turns import TurnWriter
from whisper_trt.transcription.live.commands import Commit
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.turn_ends import TurnLimits

PATH = "/v2/listen?encoding=linear16&sample_rate=16000"


@pytest.fixture(autouse=True)
def _numbers_and_a_full_stop(monkeypatch):
    monkeypatch.setattr(scripted, "WORDS", [*scripted.WORDS[:-4], "five", "seven", "nine", "done."])


@contextmanager
def flux(server, model="flux-general-en", **options):
    places = DeepgramClientEnvironment(
        base=server.url, production=server.ws_url, agent=server.ws_url, agent_rest=server.url
    )
    client = DeepgramClient(api_key="unused", environment=places, telemetry_opt_out=True)
    with client.listen.v2.connect(model=model, **RAW, **options) as connection:
        yield connection


def of(messages, event):
    return [each for each in messages if getattr(each, "event", None) == event]


def ends(messages):
    return [(each.transcript, each.trigger) for each in of(messages, "EndOfTurn")]


def speak_until(live, audio, event):
    send(live, raw(audio))
    return until(live, lambda each: getattr(each, "event", each.type) == event)


def test_a_turn_waits_for_the_rest_of_a_sentence_or_a_number(server):
    with flux(server) as live:
        send(live, raw(spoken("apple", 2.5, "bread done.", 0.7, "five", 1.2, "seven", 1.8, "chair")))
        messages = finish(live)
    assert messages[0].type == "Connected" and [each.sequence_id for each in messages] == list(range(len(messages)))
    assert ends(messages) == [("apple bread done.", "model"), ("five seven", "model"), ("chair", "manual")]
    assert [each.turn_index for each in of(messages, "StartOfTurn")] == [0, 1, 2] and not of(messages, "EagerEndOfTurn")
    first = of(messages, "EndOfTurn")[0]
    assert first.end_of_turn_confidence == 0.7 and first.words[1].start == pytest.approx(2.8, abs=0.1)


def test_v1_waits_for_the_rest_of_a_sentence_but_not_after_its_end(server):
    with listening(server, **RAW, language="en") as live:
        send(live, raw(spoken("apple", 1, "done.", 0.7, "bread", 1.7, "chair")))
        assert [text_of([each]) for each in finals(finish(live))] == ["apple done", "bread", "chair"]


def test_an_eager_end_is_taken_back_if_the_speaker_goes_on(server):
    with flux(server, eager_eot_threshold=0.5, eot_threshold=0.9) as live:
        assert speak_until(live, spoken("apple done.", 0.5), "EagerEndOfTurn")[-1].transcript == "apple done."
        speak_until(live, spoken("bread"), "TurnResumed")
        messages = speak_until(live, spoken("done.", 1.2), "EndOfTurn")
    assert of(messages, "EagerEndOfTurn")[-1].transcript == messages[-1].transcript == "apple done. bread done."


def test_the_timeout_and_a_forced_end(server):
    with flux(server, eot_threshold=1, eot_timeout_ms=2000) as live:
        send(live, raw(spoken("done.", 1.7, "done.", 2.3, "apple")))
        live.send_force_end_turn()
        live.send_force_end_turn()
        messages = finish(live)
    assert ends(messages) == [("done. done.", "timeout"), ("apple", "manual")]
    assert [each.code for each in messages if each.type == "Warning"] == ["FORCE_END_TURN_NO_ACTIVE_TURN"]


@pytest.mark.parametrize("pause", [0, 0.6])
def test_configure_changes_the_limits_of_the_open_turn_without_ending_it(server, accepted, pause):
    with flux(server, "flux-general-multi", language_hint=["en", "es"]) as live:
        speak_until(live, spoken("apple bread chair", pause), "StartOfTurn")
        live._send({"type": "Configure", "thresholds": {"eager_eot_threshold": 0.8}, "keyterms": ["Wrong"]})
        live._send({"type": "Configure", "thresholds": {"eot_threshold": 0.9}, "keyterms": "Zoë", "numerals": None})
        send(live, raw(spoken(4, "done.", 1.2)))
        messages = finish(live)
    failure, success = (each for each in messages if each.type.startswith("Configure"))
    assert "eager_eot_threshold" in failure.description and success.keyterms == ["Zoë"]
    assert success.thresholds.eot_timeout_ms == 5000 and [each.text for each in accepted[-1].terms] == ["Zoë"]
    assert ends(messages) == [("apple bread chair done.", "model")]
    assert (of(messages, "EndOfTurn")[0].languages, messages[-1].languages_hinted) == (["en"], ["en", "es"])


def test_a_sound_with_no_words_starts_no_turn_and_a_failure_is_told(server, model):
    model.engine.refuse = lambda request: DecodingError("Scripted.")
    with flux(server) as live:
        send(live, raw(spoken("apple", 1)))
        messages = finish(live)
    assert {(each.event, each.transcript) for each in messages if each.type == "TurnInfo"} == {("Update", "")}
    assert [each.code for each in messages if each.type == "Warning"] == ["AUDIO_FAILED"]


def test_a_drain_gives_the_last_words_but_does_not_end_their_turn(server):
    with connected(server, PATH) as stream:
        stream.websocket.send(raw(spoken("apple bread", 0.5)))
        while "bread" not in stream.websocket.recv():
            pass
        server.service.drain()
        messages = [json.loads(stream.websocket.recv())]
        while messages[-1]["type"] != "Error":
            messages.append(json.loads(stream.websocket.recv()))
    assert (messages[-2]["event"], messages[-2]["transcript"]) == ("Update", "apple bread")


@pytest.mark.parametrize(
    "query",
    ["eot_threshold=0.4", "eot_timeout_ms=x", "eager_eot_threshold=0.8", "diarize=true", "language_hint=de"],
)
def test_a_bad_option_is_refused_by_name(server, query):
    with pytest.raises(InvalidStatus) as refused, connected(server, f"{PATH}&model=flux-general-en&{query}"):
        pass
    assert refused.value.response.status_code == 400
    assert query.partition("=")[0] in refused.value.response.headers["dg-error"]


@pytest.mark.parametrize("seed", range(30))
def test_events_keep_their_order_and_every_word_whatever_the_engines_delay(seed):
    generator, words = random.Random(seed), []
    limits = TurnLimits(generator.choice([0.5, 0.7, 1]), generator.choice([0.5, 5]))
    settings = LiveSettings(pause_seconds=0.25, turn_limits=limits, follows_turns=True, separate_turns=True)
    rig = Rig(settings, word_timestamps=True)
    for _ in range(8):
        words.append(generator.choice(["apple bread", "chair done.", "five nine"]))
        audio = spoken(words[-1], generator.choice([0.2, 0.4, 0.7, 1.3, 4]))
        rig.speak(audio, keeps_up=lambda: generator.random() < (0.9 if seed % 2 else 0.1))
        rig.send(*[Commit()] * (generator.random() < 0.15))
    writer, letters, eager, heard = TurnWriter(tiny_checkpoint().tokenizer), "", None, []
    writer.eager_threshold = 0.4
    for info in (each for event in rig.end().events for each in writer.messages(event) if "event" in each):
        letter = {"StartOfTurn": "S", "EagerEndOfTurn": "e", "TurnResumed": "r", "EndOfTurn": "E"}.get(
            info["event"], ""
        )
        letters += letter
        assert info["transcript"].split() == [each["word"] for each in info["words"]]
        assert info["transcript"] or letter not in ("S", "e")
        if letter == "E":
            assert eager in (None, info["transcript"]) and info["turn_index"] == len(heard)
            heard.append(info["transcript"])
        eager = info["transcript"] if letter == "e" else None if letter else eager
    assert re.fullmatch("(S(er)*e?E)+", letters) and " ".join(heard) == " ".join(words)
