"""Speech that gets no text is reported with its times, on every route. So is a server's own language."""

import base64
import json

import numpy as np
import pytest

from tests.scripted import say
from tests.server.clients import HTTP, connected, encoded, metrics, raw, streaming, upload
from tests.support import silence
from whisper_trt.clients.endpoint import remote_options
from whisper_trt.errors import OptionError
from whisper_trt.results import Loss

HUM = (0.3 * np.sin(2 * np.pi * 150 * np.arange(32000) / 16000)).astype(np.float32)  # Speech, but no word.
AUDIO = np.concatenate([say("apple bread chair"), silence(1.1), HUM, silence(1), say("dance earth")])
WARNING = "No words could be made out in speech from 2.0 s to 4.0 s."


def deepgram_stream(server, query=""):
    with connected(server, f"/v1/listen?encoding=linear16&sample_rate=16000&{query}") as stream:
        stream.send(raw(AUDIO))
        stream.websocket.send('{"type": "CloseStream"}')
        assert stream.until_closed() == 1000
    return stream.messages


def realtime_turns(server):
    with connected(server, "/v1/realtime?intent=transcription") as stream:
        audio = base64.b64encode(raw(np.concatenate([AUDIO, silence(1)]), rate=24000)).decode()
        stream.websocket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        stream.receive_until(lambda: any(each.get("transcript") == "dance earth" for each in stream.messages))
    return [each for each in stream.messages if "transcript" in each]


def test_files(server):
    answer = upload(server, encoded(AUDIO)).json()
    assert (answer["text"], answer["warnings"]) == ("apple bread chair dance earth", [WARNING])
    (loss,) = answer["losses"]
    assert Loss(**loss).description == WARNING
    assert json.loads(upload(server, encoded(AUDIO), response_format="srt").headers["X-Transcription-Warnings"]) == [
        WARNING
    ]
    listed = HTTP.post(f"{server.url}/v1/listen", content=encoded(AUDIO)).json()["metadata"]["warnings"]
    assert [each["message"] for each in listed] == [WARNING]
    counted = metrics(server)
    assert counted["unheard_total speech"] == counted["retries_total omission"] == 3


def test_whisperlive(server):
    with streaming(server) as stream:
        stream.send(AUDIO)
        assert stream.finish() == "apple bread chair dance earth"
    (warning,) = [each for each in stream.messages if each.get("status") == "WARNING"]
    assert warning["message"] == WARNING and float(warning["end"]) == pytest.approx(4, abs=0.05)
    assert Loss(**warning["loss"]).description == WARNING


def test_deepgram_live(server):
    listed = [each for message in deepgram_stream(server) for each in message.get("metadata", {}).get("warnings", ())]
    assert [each["message"] for each in listed] == [WARNING]


def test_realtime(server):
    assert [turn.get("warnings") for turn in realtime_turns(server)] == [None, [WARNING], None]


def test_the_servers_language_is_for_clients_that_name_none(serve, model):
    server = serve(language="German")
    with streaming(server, language=None) as stream:
        assert stream.receive()["language"] == "de"
    assert realtime_turns(server) and model.engine.requests[-1].language == "de"
    for query, expected in (("", "de"), ("language=multi", "en"), ("language=fr", "fr")):
        assert deepgram_stream(server, query) and model.engine.requests[-1].language == expected
    for fields, expected in (({}, "de"), (remote_options({"language": "auto"}), "en"), ({"language": "fr"}, "fr")):
        assert upload(server, encoded(AUDIO), **fields).is_success and model.engine.requests[-1].language == expected
    with pytest.raises(OptionError, match="does not know"):
        serve(language="yue")
