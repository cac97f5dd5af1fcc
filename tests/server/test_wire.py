"""Every field of the live protocols' messages, for one conversation each. `wire/` holds what clients rely on.

To record a change that is meant, run this file with RECORD_WIRE=1, and read the difference.
"""

import base64
import json
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from tests.scripted import say
from tests.server.clients import PATIENCE, connected, encoded
from tests.server.test_unheard import HUM
from tests.support import silence

_VARYING = re.compile(r'"(request_id|event_id|created|sha256|model|name|model_uuid|version)": "(?!mine)[^"]*"')


def pcm(*parts):
    parts = [say(each) if isinstance(each, str) else silence(each) if np.isscalar(each) else each for each in parts]
    return encoded(np.concatenate(parts), "RAW")


def stereo(left, right):
    return np.stack([np.frombuffer(each, "<i2") for each in (left, right)], axis=1).tobytes()


def append(*parts):
    return {"type": "input_audio_buffer.append", "audio": base64.b64encode(pcm(*parts)).decode()}


def update(**changes):
    return {"type": "session.update", "session": {"audio": {"input": changes}}}


HELLO = {"uid": "u", "audio_format": "int16", "send_last_n_segments": 1}
COMMIT, CLEAR = ({"type": f"input_audio_buffer.{verb}", "event_id": "mine"} for verb in ("commit", "clear"))
LISTEN = "/v1/listen?encoding=linear16&sample_rate=16000&language=en&endpointing=500"
CONVERSATIONS = {
    "whisperlive": (
        "/",
        HELLO | {"clip_audio": True, "word_timestamps": True},
        *(pcm(0.5, "apple bread"), pcm(2), pcm(HUM, 2)),
        *({"type": "configure", "task": "translate"}, {"type": "configure", "replace": {"chair": "seat"}}),
        *(pcm("chair dance"), "END_OF_AUDIO"),
    ),
    "whisperlive_split": (
        "/",
        HELLO | {"language": "en", "channels": 2, "split_channels": True},
        *(stereo(pcm(1, "apple bread"), pcm(1.6)), stereo(pcm(2), pcm(2)), stereo(pcm(2.3), pcm(1, "chair", 1))),
        "goodbye",
    ),
    "deepgram": (
        LISTEN + "&interim_results=true&vad_events=true&utterance_end_ms=1000&punctuate=true",
        *(pcm(0.5, "apple bread"), pcm(2), pcm(HUM, 0.7), pcm("chair"), {"type": "Finalize"}, {"type": "Finalize"}),
        *({"type": "Configure", "keyterms": ["Zoë"]}, {"type": "Configure", "model": "x"}, {"type": "KeepAlive"}),
        *(pcm("dance earth"), {"type": "CloseStream"}),
    ),
    "realtime": (
        "/v1/realtime",
        update(format={"type": "audio/pcm", "rate": 16000}, transcription={"language": "en"}),
        *(append(0.5, "apple bread"), append(1), append(HUM, 1), append("chair"), COMMIT, COMMIT),
        *(append("dance"), CLEAR, update(turn_detection=None), append("earth", 1), append("field"), COMMIT),
        *(append(0.5), COMMIT, {"type": "response.create"}),
    ),
}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_the_messages_are_those_that_were_recorded(server, name):
    (path, *frames), items = CONVERSATIONS[name], {}
    file = Path(__file__).with_name("wire") / f"{name}.txt"

    def receive(seconds):
        text = _VARYING.sub(r'"\1": ""', stream.websocket.recv(seconds))
        text = re.sub(r'(?<=sess_)[\w-]+|(?<=": ")[^"]* must be one of [^"]*', "", text)
        return re.sub(r"item_\w{12,}", lambda found: items.setdefault(found[0], f"id_{len(items)}"), text)

    def answers():
        with suppress(TimeoutError, ConnectionClosed):
            while True:
                yield receive(1) + "\n"

    def send(frame):
        stream.websocket.send(json.dumps(frame) if isinstance(frame, dict) else frame)

    with connected(server, path) as stream:
        if os.environ.get("RECORD_WIRE"):
            file.write_text(">\n".join(send(frame) or "".join(answers()) for frame in frames))
            return
        for frame, expected in zip(frames, file.read_text().split(">\n"), strict=True):
            send(frame)
            for line in expected.splitlines():
                assert json.loads(receive(PATIENCE)) == json.loads(line)
