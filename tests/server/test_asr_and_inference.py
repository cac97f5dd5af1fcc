"""whisper-asr-webservice's routes as Bazarr calls them, and whisper.cpp's as dictation programs do."""

import json

import numpy as np
import pytest
import requests
from websockets.exceptions import InvalidStatus

from tests import scripted
from tests.scripted import hear, say
from tests.server.clients import HTTP, PATIENCE, connected, encoded, metrics, raw, sentences, upload
from tests.support import silence
from whisper_trt.errors import DecodingError

WAV = encoded(say("apple bread"))
SUBTITLE = {"task": "transcribe", "language": "en", "output": "srt"}


def bazarr(server, path, samples, **query):
    with requests.Session() as session:
        session.trust_env = False
        query = {"encode": "false", "video_file": "/films/A film.mkv", **query}
        return session.post(server.url + path, params=query, files={"audio_file": samples}, timeout=PATIENCE)


def inference(server, content=WAV, **fields):
    return HTTP.post(f"{server.url}/inference", files={"file": ("a.wav", content)}, data=fields)


@pytest.mark.parametrize(
    "first_samples", [b"", b"\xff\xff" * 400, b"\xff\xfb\x90\x00", b"\xff\xf1\x50\x80", b"ID3\x00"]
)
def test_bare_samples_give_the_subtitle_of_the_wav_file(server, first_samples):
    """Even if they start as some container does."""
    audio = np.concatenate([silence(2), sentences(5)[0]])
    response = bazarr(server, "/asr", first_samples + raw(audio)[len(first_samples) :], **SUBTITLE)
    assert response.text == upload(server, encoded(audio), response_format="srt").text != ""
    assert response.headers["content-disposition"] == 'attachment; filename="audio_file.srt"'
    assert "X-Transcription-Warnings" not in response.headers and metrics(server)["requests_total asr"] == 1


def test_other_outputs_of_a_container(server):
    def output(**query):
        return bazarr(server, "/asr", WAV, encode="true", max_speakers=2, **query).text

    assert output() == "apple bread\n" and output(output="tsv").startswith("start\tend\ttext\n")
    (segment,) = json.loads(output(output="json", word_timestamps="true"))["segments"]
    assert [word["word"] for word in segment["words"]] == [" apple", " bread"]


def test_the_language_is_that_of_the_first_speech_and_the_rest_is_not_decoded(serve, model):
    server, model.engine.language = serve(language="en"), "de"
    film = np.concatenate([silence(60), np.tile(sentences(10)[0], 30)])
    found = bazarr(server, "/detect-language", raw(film)).json()
    assert found == {"detected_language": "german", "language_code": "de", "confidence": pytest.approx(0.99, abs=0.02)}
    assert metrics(server)["audio_seconds_total file"] < 150 < len(film) / 16000 / 5
    assert model.engine.statistics.encoded_windows < 15
    assert bazarr(server, "/detect-language", raw(silence(5))).json()["language_code"] == "und"


def test_no_failure_has_a_body_that_bazarr_would_save(serve, model, caplog):
    server, samples = serve(max_file_seconds=150), raw(say("apple"))
    failures = {
        400: bazarr(server, "/asr", samples, language="xx\r\né"),
        401: bazarr(serve(api_key="secret"), "/asr", samples),
        404: bazarr(server, "/v1/asr", samples),
        413: bazarr(server, "/asr", raw(silence(200))),
    }
    model.engine.refuse = lambda request: "chair" in str(hear(request.audio)) and DecodingError("Scripted.")
    audio = np.concatenate([say("apple bread"), *[silence(0.3), say("apple bread")] * 40, silence(40), say("chair")])
    assert upload(server, encoded(audio), language="en").json()["text"]  # Only the last window fails.
    failures[500] = bazarr(server, "/asr", raw(audio), **SUBTITLE)
    for status, response in failures.items():
        assert (response.status_code, response.content) == (status, b"")
        assert repr(json.loads(response.headers["X-Error"])) in caplog.text
    assert "--keyless asr" in failures[401].headers["X-Error"]
    assert inference(server, encoded(audio), language="en").json()["code"] == "decoding_failed"


def test_keyless_opens_only_those_two_routes(serve):
    server = serve(api_key="secret", keyless=["asr"])
    assert [bazarr(server, path, raw(say("apple"))).status_code for path in ("/asr", "/detect-language")] == [200, 200]
    assert inference(server).status_code == upload(server, WAV).status_code == 401
    with pytest.raises(InvalidStatus, match="401"), connected(server, "/asr"):
        pass
    refused = [{"Authorization": "Bearer wrong"}, {"Host": "site.example"}, {"Origin": "https://site.example"}]
    assert [HTTP.post(f"{server.url}/asr", headers=each).status_code for each in refused] == [401, 403, 403]


def test_the_servers_redaction_holds(serve, monkeypatch):
    monkeypatch.setattr(scripted, "WORDS", [*scripted.WORDS[:-2], "five", "seven"])
    server, audio = serve(redact="numbers"), say("apple five seven")
    subtitle = bazarr(server, "/asr", raw(audio), redact="false", **SUBTITLE)
    for response in (subtitle, inference(server, encoded(audio), response_format="verbose_json")):
        assert "[REDACTED]" in response.text and "five" not in response.text and "seven" not in response.text


def test_inference_takes_whisper_cpps_usual_fields(server, accepted):
    usual = {"temperature": "0.0", "temperature_inc": "0.2", "beam_size": "-1", "offset_t": "0", "language": "auto"}
    assert inference(server, **usual, response_format="other").json() == {"text": " apple bread\n"}
    inference(server, translate="1", prompt="Hello.", language="de", no_speech_thold="0.5").raise_for_status()
    asked = accepted[-1]
    assert (asked.task, asked.initial_prompt, asked.language, asked.no_speech_threshold) == (
        "translate",
        "Hello.",
        "de",
        0.5,
    )
    assert metrics(server)["requests_total whisper_cpp"] == 2


def test_every_route_times_the_words_of_subtitles(server):
    asked = bazarr(server, "/asr", WAV, encode="true", output="ass", word_timestamps="false").text
    assert asked == inference(server, response_format="ass").text == upload(server, WAV, response_format="ass").text
    assert asked.count("{\\k") == 2
    assert "words" not in bazarr(server, "/asr", WAV, encode="true", output="json").json()["segments"][0]


def test_inference_in_each_format(server):
    assert inference(server, response_format="text").text == " apple bread\n"
    for form in ("srt", "vtt"):
        assert inference(server, response_format=form).text == upload(server, WAV, response_format=form).text
    verbose = inference(server, response_format="verbose_json").json()
    assert verbose["language"] == verbose["detected_language"] == "english"
    assert [word["word"] for word in verbose["segments"][0]["words"]] == [" apple", " bread"]


def test_inference_names_what_is_wrong(server):
    for response, problem in ((inference(server, offset_t="500"), "offset_t"), (inference(server, b"text"), "a.wav")):
        assert response.status_code == 400 and problem in response.json()["error"]
