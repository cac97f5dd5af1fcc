"""Numerals and redaction by every route. All that a client receives is searched for the digits."""

import io
import json
import re

import pytest

from tests import scripted
from tests.scripted import tiny_checkpoint
from tests.server.clients import HTTP, connected, encoded, raw, streaming, upload
from tests.server.test_deepgram import RAW_PATH
from tests.server.test_holds import spoken
from tests.server.test_openai_realtime import realtime
from whisper_trt import Client

DIGITS = re.compile("five|seven|nine|8642|579", re.IGNORECASE)


@pytest.fixture(autouse=True)
def _digits(monkeypatch):
    monkeypatch.setattr(scripted, "WORDS", [*scripted.WORDS[:-4], "five", "seven", "nine", "8642"])


def dictation():
    return spoken("apple bread five seven nine", 2.5, "8642", 2.5, "seven chair", 1)


def by_upload(**fields):
    def send(server, options):
        response = upload(server, encoded(dictation()), **fields, **options)
        assert response.status_code == 200
        events = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data: {")]
        return events or (response.json() if response.text.startswith("{") else response.text)

    return send


def query(options):
    return "".join(f"&{name}={str(value).lower()}" for name, value in options.items())


def by_deepgram_file(server, options):
    path = f"{RAW_PATH}&punctuate=true&utterances=true&paragraphs=true{query(options)}"
    return HTTP.post(server.url + path, content=raw(dictation())).json()["results"]


def by_deepgram_stream(server, options, path=RAW_PATH + "&interim_results=true&punctuate=true"):
    with connected(server, path + query(options)) as stream:
        stream.send(raw(dictation()[:24000]))
        stream.receive_until(lambda: "bread" in str(stream.messages))  # A partial.
        stream.send(raw(dictation()[24000:]))
        stream.websocket.send('{"type": "CloseStream"}')
        stream.until_closed()
    return stream.messages


def by_whisperlive(server, options):
    with streaming(server, word_timestamps=True, **options) as stream:
        stream.send(dictation()[:24000])
        stream.receive_until(lambda: stream.segments)
        stream.send(dictation()[24000:])
        stream.finish()
    return stream.messages


def by_realtime(server, options):
    with realtime(server, transcription=options, turn_detection=None) as session:
        logprobs = {"type": "transcription", "include": ["item.input_audio_transcription.logprobs"]}
        session.connection.session.update(session=logprobs)
        session.append(dictation())
        session.buffer.commit()
        return [event.to_dict(warnings=False) for event in session.until("completed", "error")]


def by_client(server, options):
    transcript = Client(server.url).transcribe(io.BytesIO(encoded(dictation())), word_timestamps=True, **options)
    return json.loads(transcript.render("json"))


ROUTES = {
    **{form: by_upload(response_format=form) for form in ("text", "srt", "vtt", "md")},
    "logprobs": by_upload(include="logprobs"),
    "words": by_upload(response_format="verbose_json", timestamp_granularities="word", include="logprobs"),
    "segments": by_upload(response_format="verbose_json"),
    "events": by_upload(stream="true", include="logprobs"),
    "deepgram file": by_deepgram_file,
    "deepgram stream": by_deepgram_stream,
    "flux": lambda server, options: by_deepgram_stream(server, options, RAW_PATH.replace("v1", "v2")),
    "whisperlive": by_whisperlive,
    "realtime": by_realtime,
    "client": by_client,
}


def readable(value, key=""):
    """Every text in it, with tokens and bytes decoded."""
    if isinstance(value, dict):
        return " ".join(readable(each, name) for name, each in value.items())
    if key in ("tokens", "bytes"):
        return tiny_checkpoint().tokenizer.decode(value) if key == "tokens" else bytes(value).decode()
    if isinstance(value, list):
        return " ".join(map(readable, value))
    return value if isinstance(value, str) and not key.endswith(("id", "sha256", "created")) else ""


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("asker", ["client", "server"])
def test_no_digit_is_shown(serve, route, asker):
    server = serve(redact="pci") if asker == "server" else serve()
    shown = readable(ROUTES[route](server, {"redact": "numbers" if asker == "client" else "false"}))
    assert all(each in shown for each in ("bread", "[REDACTED]", "chair")) and not DIGITS.search(shown)


@pytest.mark.parametrize("route", ROUTES)
def test_numerals(server, route):
    assert "579" in readable(ROUTES[route](server, {"numerals": True}))


def test_a_stream_cannot_turn_redaction_off(server):
    with streaming(server, redact="pci") as stream:
        stream.websocket.send(json.dumps({"type": "configure", "redact": None}))
        assert "redact" in stream.receive()["message"]
        stream.websocket.send(json.dumps({"type": "configure", "numerals": True}))
        stream.send(spoken("apple five seven"))
        assert stream.finish() == "apple [REDACTED]"


@pytest.mark.parametrize("kind", ["ssn", "true"])
def test_a_kind_that_is_lacking_is_refused(serve, kind):
    server = serve(redact="numbers")
    deepgram = HTTP.post(f"{server.url}{RAW_PATH}&redact={kind}&redact=pci", content=raw(dictation()))
    for response in (deepgram, upload(server, encoded(dictation()), redact=kind)):
        assert response.status_code == 400 and "redact must be one of numbers" in response.text
