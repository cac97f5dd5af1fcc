"""Terms and replacements reach the model from every route, and a live stream can change them."""

import argparse
import json
from urllib.parse import urlencode

import numpy as np
import pytest
from deepgram.listen.v1.types import ListenV1Configure
from starlette.datastructures import QueryParams

from tests.scripted import say, tiny_checkpoint
from tests.server.clients import HTTP, connected, encoded, raw, streaming, upload
from tests.server.test_deepgram import RAW, RAW_PATH, listening
from tests.server.test_unheard import realtime_turns
from tests.support import silence
from whisper_trt.results import Segment
from whisper_trt.server.deepgram.query import read_query
from whisper_trt.server.deepgram.results import ResultWriter
from whisper_trt.server.flags import add_server_arguments, server_settings
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.whisperlive.handshake import changed_handshake, read_handshake
from whisper_trt.transcription.events import Partial

AUDIO = np.concatenate([say("apple bread"), silence(1)])
WAV = encoded(AUDIO)
MANY = [f"term {n}" for n in range(5000)]


def vocabulary(accepted):
    options = accepted[-1]
    return [term.text for term in options.terms], dict(options.replacements)


def test_every_route_adds_its_own_to_the_servers(serve, accepted):
    server = serve(hotwords="Ours", replace={"a": "ours", "b": "ours"}, max_prompt_chars=5)
    expected = ["Ours", "Smith, John"], {"a": "c=d", "b": "ours"}
    with streaming(server, hotwords=["Smith, John"], replace={"a": "c=d"}) as stream:
        stream.send(AUDIO)
        assert stream.finish() and vocabulary(accepted) == expected
    accepted.clear()
    assert upload(server, WAV, **{"hotwords[]": "Smith, John", "replace[]": "a=c=d"}).is_success
    assert vocabulary(accepted) == expected
    accepted.clear()
    assert HTTP.post(f"{server.url}/v1/listen?keyterm=Smith,+John&replace=a:c%3Dd", content=WAV).is_success
    assert vocabulary(accepted) == expected
    assert realtime_turns(server) and vocabulary(accepted) == (["Ours"], {"a": "ours", "b": "ours"})


def test_thousands_of_entries_get_through(server, accepted):
    assert upload(server, WAV, **{"keywords[]": MANY, "replace[]": [f"{each}=x" for each in MANY]}).is_success
    assert vocabulary(accepted) == (MANY, dict.fromkeys(MANY, "x"))
    with streaming(server, hotwords=", ".join(MANY)) as stream:
        stream.send(AUDIO)
        assert stream.finish() and vocabulary(accepted) == (MANY, {})
    with connected(server, f"{RAW_PATH}&{urlencode({'keyterm': MANY[:3000]}, doseq=True)}") as stream:
        stream.send(raw(AUDIO))
        assert stream.receive()["is_final"] and vocabulary(accepted) == (MANY[:3000], {})
    refused = upload(server, WAV, keywords=",".join(["a"] * 10_001)).json()["error"]
    assert (refused["param"], refused["message"]) == ("keywords", "keywords has 10001 terms, and the limit is 10000.")


@pytest.mark.parametrize(
    ("fields", "terms"),
    [({"hotwords": "a b"}, ["a", "b"]), ({"hotwords": ["a b", "c"]}, ["a b", "c"]), ({"keywords": "a b"}, ["a b"])],
)
def test_fields_without_brackets(server, accepted, fields, terms):
    assert upload(server, WAV, **fields).is_success and vocabulary(accepted)[0] == terms


def test_deepgrams_intensifiers_and_deletions():
    query = QueryParams("keyterm=a:4&keywords=b:4&keywords=c:.25&keywords=d:0&keywords=e&keywords=f:999&replace=um")
    options = read_query(query, ServerSettings()).options
    assert options.terms == (("a:4", 1), ("b", 2), ("c", 0.5), ("e", 1), ("f", 10))
    assert options.replacements == (("um", ""),)


def test_an_interim_results_words_are_those_of_its_replaced_text():
    tokenizer = tiny_checkpoint().tokenizer
    tokens = tuple(tokenizer.encode(" my eye link"))
    writer = ResultWriter(read_query(QueryParams(), ServerSettings()), {}, 0, tokenizer)
    (result,) = writer.messages(Partial(Segment(0, 1, " my EyeLink", tokens=tokens, logprobs=(-0.1,) * len(tokens))))
    words = result["channel"]["alternatives"][0]["words"]
    assert [word["word"] for word in words] == ["my", "eyelink"] and words[-1]["end"] == 1


def test_the_servers_flags_are_joined(tmp_path):
    (terms := tmp_path / "terms").write_text("New York\n")
    (pairs := tmp_path / "pairs").write_text("a=b\nc=d\n")
    add_server_arguments(parser := argparse.ArgumentParser())
    flags = [f"--hotwords-file={terms}", "--hotwords=x y", f"--replace-file={pairs}", "--replace=a=e", "--replace=f="]
    settings = server_settings(parser.parse_args(flags))
    assert [term.text for term in settings.hotwords] == ["New York", "x", "y"]
    assert dict(settings.replace) == {"a": "e", "c": "d", "f": ""}


def test_a_changed_pause_keeps_the_threshold_and_is_never_held():
    first = {"vad_parameters": {"threshold": 0.3}}
    changed = changed_handshake(first, {"type": "configure", "vad_parameters": {"min_silence_duration_ms": 900}})
    request = read_handshake(changed, ServerSettings()).request
    assert (request.live.pause_seconds, request.live.holds, request.options.vad_threshold) == (0.9, False, 0.3)
    restored = changed_handshake(changed, {"vad_parameters": None})
    assert read_handshake(restored, ServerSettings()) == read_handshake(first, ServerSettings())


def test_a_whisperlive_stream_changes_and_outlives_bad_changes(serve, accepted, model):
    def configure(text=None, **changes):
        stream.websocket.send(text or json.dumps({"type": "configure", **changes}))
        stream.receive()
        stream.receive_until(lambda: "message" in stream.messages[-1])
        return stream.messages[-1]

    with streaming(serve(hotwords="Ours"), hotwords="Old", replace=["a=b"]) as stream:
        assert configure(hotwords=["New one"], language="de") == {"uid": "u", "message": "CONFIGURED"}
        for bad in ({"language": "yue"}, {"replace": "a"}, {"task": "translate"}, {"vad_parameters": {"threshold": 0}}):
            answer = configure(hotwords="Lost", **bad)
            assert (answer["status"], answer["code"]) == ("WARNING", "invalid_request")
        assert "not valid JSON" in configure('{"type": "configure",}')["message"]
        assert configure(vad_parameters={"min_silence_duration_ms": 2000})["message"] == "CONFIGURED"
        stream.send(np.concatenate([AUDIO, say("chair")]))
        assert stream.finish() == "apple bread chair"
    assert vocabulary(accepted) == (["Ours", "New one"], {"a": "b"}) and model.engine.requests[-1].language == "de"


def test_a_deepgram_stream_changes_and_outlives_bad_changes(server, accepted, model):
    with listening(server, keywords="Old:2", **RAW) as live:

        def configure(**changes):
            live.send_configure(ListenV1Configure(**changes))
            return live.recv()

        answer = configure(keyterms=MANY, language="de", replace=["a:b"], endpointing=2000)
        assert (answer.type, answer.keyterms) == ("ConfigureSuccess", MANY)
        assert configure(keyterms=MANY * 3).code == "CONFIGURE_KEYTERM_LIMIT_EXCEEDED"
        for bad in ({"language": "yue"}, {"features": {"redact": True}}, {"encoding": "mulaw"}, {"replace": "a:b"}):
            assert configure(keyterms=[], **bad).code == "INVALID_REQUEST"
        answer = configure(features={"punctuate": True, "numerals": True, "filler_words": True})
        assert answer.keyterms is None and answer.warnings[0]["parameter"] == "filler_words"
        live.send_media(raw(np.concatenate([AUDIO, say("chair")])))
        live.send_close_stream()
        words = live.recv().channel.alternatives[0].words
    assert [word.punctuated_word for word in words] == ["apple", "bread", "chair"]
    assert vocabulary(accepted) == (MANY, {"a": "b"}) and model.engine.requests[-1].language == "de"
