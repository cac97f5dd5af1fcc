"""A request's `model` chooses among those that are loaded, on every protocol and in our clients."""

import json
import logging
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from urllib.parse import unquote

import openai
import pytest

from tests.scripted import say, scripted_models
from tests.server.clients import HTTP, connected, encoded, metrics, raw, streaming, upload
from tests.server.running import running, wait_until
from tests.server.test_deepgram import RAW_PATH, sdk
from tests.server.test_openai_realtime import realtime
from tests.support import silence
from whisper_trt import Client, Transcriber
from whisper_trt.cli import main
from whisper_trt.engine.core import Speed
from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions

TEXT = "apple bread chair"
AUDIO = say(TEXT)
WAV = encoded(AUDIO)


@pytest.fixture(scope="module")
def models():
    with scripted_models() as models:
        yield models


@pytest.fixture(scope="module")
def server(models):
    with running(models) as server:
        yield server


@contextmanager
def only_used(models, name):
    before = {each: engine.statistics.encoded_windows for each, engine in models.engines.items()}
    yield
    assert [each for each, engine in models.engines.items() if engine.statistics.encoded_windows > before[each]] == [
        name
    ]


def by_openai(server, name):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        answer = client.audio.transcriptions.with_raw_response.create(file=("a.wav", WAV), model=name)
    return answer.parse().text, unquote(answer.headers["X-Model"])


def by_whisperlive(server, name):
    with streaming(server, model=name) as stream:
        stream.send(AUDIO)
        return stream.finish(), stream.messages[0]["model"]


def by_realtime(server, name):
    with realtime(server) as session:
        updated = session.configure(transcription={"model": name})
        session.append(AUDIO, silence(1))
        return session.transcript(), updated.session.audio.input.transcription.model


def by_deepgram_file(server, name):
    answer = sdk(server).media.transcribe_file(request=WAV, model=name)
    (described,) = answer.metadata.model_info.values()
    return answer.results.channels[0].alternatives[0].transcript, described["name"]


def by_deepgram_stream(server, name):
    with connected(server, f"{RAW_PATH}&model={name}") as stream:
        stream.send(raw(AUDIO))
        stream.websocket.send('{"type": "CloseStream"}')
        stream.until_closed()
    result = stream.messages[0]
    return result["channel"]["alternatives"][0]["transcript"], result["metadata"]["model_info"]["name"]


@pytest.mark.parametrize("ask", [by_openai, by_whisperlive, by_realtime, by_deepgram_file, by_deepgram_stream])
@pytest.mark.parametrize(("name", "used"), [("openai/whisper-large-v3", "big"), ("medium", "turbo")])
def test_the_answer_and_the_log_name_the_model_that_did_the_work(server, models, caplog, ask, name, used):
    with caplog.at_level(logging.INFO, "whisper_trt"):
        with only_used(models, used):
            assert ask(server, name) == (TEXT, used)
        wait_until(lambda: f"model={used} " in caplog.text or f"model={used}\n" in caplog.text)


def test_a_name_is_never_looked_up(server, models, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.snapshot_download", pytest.fail)
    for name in ("openai/whisper-base", str(tmp_path), "x" * 100_000, "@", "İ"):
        with only_used(models, "turbo"):
            assert upload(server, WAV, model=name).headers["X-Model-Substituted"] == "true"
    assert models.engine.requests[-1].options.model is None


def test_a_folders_name_survives_the_header_even_in_a_streamed_answer(server):
    answer = upload(server, WAV, model="/models/médecine", stream="true")
    assert (answer.headers["X-Model"], answer.headers["X-Model-Substituted"]) == ("/models/m%C3%A9decine", "false")


@pytest.mark.parametrize("name", [None, "whisper-1", "turbo"])
def test_a_translation_that_the_default_cannot_do_goes_to_the_first_model_that_can(server, models, name):
    with only_used(models, "big"):
        assert Client(server.url).transcribe(BytesIO(WAV), task="translate", model=name).model == "big"
    with streaming(server, model=name, task="translate") as stream:
        assert stream.messages[0]["model"] == "big"


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"task": "translate"}, "cannot translate.*: big, /models"), ({"language": "de"}, "language 'de'.*: turbo, big")],
)
def test_an_added_model_that_was_named_does_not_give_way(server, options, problem):
    with pytest.raises(OptionError, match=problem):
        Client(server.url).transcribe(BytesIO(WAV), model="small", **options)


def test_a_stream_keeps_its_model(models, serve):
    english_first = type(models)(dict(list(models.engines.items())[1:]), models.vad)
    server = serve(english_first)
    with streaming(server, language="de") as stream:
        assert stream.messages[0]["model"] == "big"
    with only_used(models, "small"), streaming(server) as stream:
        for change, problem in (({"language": "de"}, "small cannot take the language"), ({"model": "big"}, "key")):
            stream.websocket.send(json.dumps({"type": "configure", **change}))
            assert problem in stream.receive()["message"]
        stream.send(AUDIO)
        assert stream.finish() == TEXT


def test_the_models_are_listed_with_what_each_can_do(server):
    listed = HTTP.get(f"{server.url}/v1/models").json()["data"]
    assert [(each["id"], each["model"], each["translates"], len(each["languages"]) > 1) for each in listed] == [
        ("turbo", "turbo", False, True),
        ("small", "small", False, False),
        ("big", "big", True, True),
        ("/models/médecine", "/models/médecine", True, True),
        ("whisper-1", "turbo", False, True),
    ]
    assert HTTP.get(f"{server.url}/v1/models/openai/whisper-large-v3").json()["model"] == "big"


def test_usage_is_counted_for_the_model_that_was_used(models, serve):
    server = serve(models)
    upload(server, WAV, model="big")
    with connected(server, "/v1/realtime?model=small") as stream:
        stream.receive()
    counted = {name.split(" ", 2)[2] for name in metrics(server) if name.startswith("key_requests_total")}
    assert counted == {"big file", "small realtime"}


def test_a_stream_on_a_slower_model_counts_for_more(models, monkeypatch):
    usual = models.engine.speed
    monkeypatch.setattr(models.engines["big"], "speed", Speed(3 * usual.encode_seconds, 3 * usual.step_seconds))
    monkeypatch.setattr(models.engines["small"], "speed", replace(usual, encode_seconds=0.001))
    costs = [models.extra_cost(TranscriptionOptions(model=name)) for name in (None, "big", "small")]
    assert costs == pytest.approx([0, 2, 0])
    assert models.extra_cost(TranscriptionOptions(task="translate")) == pytest.approx(2)


@pytest.mark.parametrize("command", ["transcribe", "stream"])
@pytest.mark.parametrize(("name", "used"), [(None, "turbo"), ("large", "big"), ("tiny", "turbo")])
def test_our_commands_choose_and_warn_of_a_substitute(server, models, tmp_path, capsys, caplog, command, name, used):
    """With no name they get the default, though the handshake must name one and `small` is loaded."""
    (tmp_path / "a.wav").write_bytes(WAV)
    with only_used(models, used):
        assert main([command, str(tmp_path / "a.wav"), "--url", server.url, *(["--model", name] if name else [])]) == 0
    printed = capsys.readouterr()
    assert printed.out == f"{TEXT}\n"
    assert ("used the model turbo, because tiny" in caplog.text + printed.err) == (name == "tiny")
    assert name == "tiny" or "used the model" not in caplog.text + printed.err


def test_a_transcriber_chooses_and_refuses_what_it_has_not_loaded(monkeypatch):
    with scripted_models() as models:
        monkeypatch.setattr("whisper_trt.transcriber.load_model", lambda _: models)
        with Transcriber() as transcriber:
            with only_used(models, "big"):
                assert transcriber.transcribe(AUDIO, model="large-v3").model == "big"
            with pytest.raises(OptionError, match=r"'base' is not one of.*turbo, small.*add_models"):
                transcriber.transcribe(AUDIO, model="base")
