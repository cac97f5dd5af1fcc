"""An option that a protocol has no name for works there under its own."""

import numpy as np

from tests.scripted import say
from tests.server.clients import raw
from tests.server.test_deepgram import RAW, finals, finish, listening, send, text_of
from tests.server.test_holds import turns
from tests.server.test_openai_realtime import realtime
from tests.support import silence

AUDIO = np.concatenate([say("apple"), silence(0.9), say("bread"), silence(2), say("chair"), silence(2)])


def test_whole_sentences_on_deepgrams_route(server):
    query = {"additional_query_parameters": {"whole_sentences": "true", "beam_size": 1}}
    with listening(server, **RAW, language="en", request_options=query) as live:
        send(live, raw(AUDIO))
        results = finals(finish(live))
    assert [(text_of([each]), each.speech_final) for each in results] == [("apple bread", True), ("chair", True)]


def test_whole_sentences_and_replacements_in_a_realtime_session(server):
    transcription = {"language": "en", "whole_sentences": True, "replace": {"chair": "seat"}}
    with realtime(server, transcription=transcription) as session:
        session.append(AUDIO)
        assert turns(session, 2)[0] == ["apple bread", "seat"]
