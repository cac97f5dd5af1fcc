"""Each bad input is named and ends its request, while a stream beside it gets its usual transcript."""

import json
import socket

import numpy as np
import pytest

from tests.scripted import say
from tests.server.clients import HTTP, connected, encoded, healthy_stream, sentences, streaming, upload
from tests.support import silence

WAV = encoded(say("apple bread"))


def hello(**fields):
    return json.dumps({"uid": "u"} | fields)


BAD_HANDSHAKES = [
    ("{not json", "not valid JSON"),
    ("[" * 100_000, "not valid JSON"),
    ('{"uid": ' + "9" * 5000 + "}", "needs a uid"),
    (hello(beam_size=10**400), "beam_size must be a whole number from 1 to 8"),
    ("[" + "0," * 200_000 + "0]", "too many values"),
    ("[]", "must be a JSON object"),
    (b"\0" * 4096, "not a binary frame"),
    ("{}", "needs a uid"),
    (hello(uid="u" * 257), "needs a uid"),
    (hello(language="xx"), "Unknown language 'xx'"),
    (hello(language="\ud800"), "Unknown language"),
    (hello(language="yue"), "does not know the language"),
    (hello(language=5), "language must be text"),
    (hello(task="summarize"), "task must be one of"),
    (hello(beam_size=9), "beam_size must be a whole number from 1 to 8"),
    (hello(audio_format="opus"), "audio_format must be one of"),
    (hello(sample_rate=0), "sample_rate must be"),
    (hello(use_vad="yes"), "use_vad must be true or false"),
    (hello(hotwords=[1]), "hotwords must be text"),
    (hello(no_speech_thresh=float("nan")), "no_speech_thresh must be"),
    (hello(vad_parameters=[]), "vad_parameters must be an object"),
    (hello(vad_parameters={"threshold": "high"}), "vad_parameters.threshold must be"),
    (hello(send_last_n_segments=-1), "send_last_n_segments must be"),
    (hello(initial_prompt="a" * 10_001), "initial_prompt has 10001 characters, and the limit is 10000"),
]


def test_bad_handshakes(server):
    with healthy_stream(server):
        for handshake, cause in BAD_HANDSHAKES:
            with connected(server) as stream:
                stream.websocket.send(handshake)
                assert stream.until_closed() == 1008
            (reply,) = stream.messages
            assert reply["status"] == "ERROR" and cause in reply["message"]
            assert reply["uid"] == ("u" if str(handshake).startswith('{"uid": "u",') else None)
            assert server.service.streams.in_use == 1


def test_a_missing_handshake_holds_no_place(serve):
    server = serve(handshake_timeout=1, max_clients=1)
    with connected(server) as stream, healthy_stream(server):
        assert stream.until_closed() == 1008
    assert stream.messages[0]["message"] == "No handshake arrived within 1 s."


def test_text_in_mid_stream_is_refused_after_the_words_before_it(server):
    with healthy_stream(server), streaming(server) as stream:
        stream.send(say("apple bread"))
        stream.websocket.send('{"eof": 1}')
        assert stream.until_closed() == 1008
    assert stream.text == "apple bread" and "binary frames" in stream.messages[-1]["message"]


def test_samples_that_are_not_numbers_count_as_silence(server):
    with healthy_stream(server), streaming(server) as stream:
        stream.send(np.concatenate([say("apple"), np.tile(np.float32([np.nan, np.inf, -np.inf]), 5000), say("bread")]))
        assert stream.finish() == "apple bread"
    assert len(stream.completed) == 2


def test_a_clients_model_is_never_loaded(server, model):
    with streaming(server, model="/no/such/folder") as stream:
        assert stream.messages[0]["model"] == model.engine.checkpoint.name
    assert upload(server, WAV, model="/no/such/folder").json()["text"] == "apple bread"


def test_bad_uploads(server):
    flac = encoded(sentences(3)[0], "FLAC")
    with healthy_stream(server):
        for content, fields, cause in [
            (b"", {}, "audio.wav is empty"),
            (b"<html>" * 100, {}, "audio.wav is not an audio or video file"),
            (flac[: len(flac) // 2], {}, "cut short"),
            (WAV, {"temperature": "warm"}, "temperature must be a number from 0 to 1"),
            (WAV, {"beam_size": "9"}, "beam_size must be a whole number from 1 to 8"),
            (WAV, {"response_format": "diarized_json"}, "diarized_json needs split_channels"),
            (WAV, {"include[]": "colours"}, "include must be one of logprobs"),
            (WAV, {"known_speaker_names[]": "Ann"}, "no diarization"),
            (WAV, {"timestamp_granularities[]": "word"}, "verbose_json"),
            (WAV, {"stream": "true", "response_format": "srt"}, "stream needs"),
            (WAV, {"language": "en", "languages[]": "de"}, "language or languages"),
            (WAV, {"prompt": "a" * 10_001}, "prompt has 10001 characters"),
            (WAV, {"keywords[]": ["a"] * 21_000}, "Too many fields"),
        ]:
            reply = upload(server, content, **fields)
            assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
            assert server.service.files.in_use == 0


def test_bad_forms(server):
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    unfinished = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.ogg"\r\n\r\n' + WAV
    for request, cause in [
        ({"json": {}}, "multipart/form-data"),
        ({"files": {"audio": WAV}}, "a field named file"),
        ({"files": {"file": (None, "a.wav")}}, "a field named file"),
        ({"files": [("file", WAV), ("file", WAV)]}, "Too many files"),
        ({"content": b"nonsense", "headers": multipart}, "cannot be read"),
        ({"content": unfinished, "headers": multipart}, "cut short"),
    ]:
        reply = HTTP.post(f"{server.url}/v1/audio/transcriptions", **request)
        assert reply.status_code == 400 and cause in reply.json()["error"]["message"]


def test_a_playlist_opens_nothing_else(server, tmp_path):
    other = tmp_path / "other.wav"
    other.write_bytes(encoded(np.concatenate([say("apple"), silence(1)])))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in (other, f"http://127.0.0.1:{listener.getsockname()[1]}/other.wav"):
            for name, playlist in (
                ("a.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"),
                ("a.ffconcat", f"ffconcat version 1.0\nfile '{target}'\n"),
            ):
                assert upload(server, playlist.encode(), name).json()["error"]["code"] == "invalid_audio"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
