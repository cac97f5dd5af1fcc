import asyncio
import io
import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.clients.support import closed_port, completed_text, mock_server, talk, write_talk
from tests.scripted import speech
from tests.server.running import running, wait_until
from tests.support import ROOT, sample, sample_path, wer
from whisper_trt import AsyncClient, Client, WhisperTRTError
from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.errors import AudioError, OptionError
from whisper_trt.server.process.listening import Tls


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "talk.wav", write_talk(tmp_path / "talk.wav", 2)


def test_real_speech_as_a_file_and_as_a_stream(tiny_model):
    text = sample("garden")[1]
    with running(tiny_model) as server:
        client = Client(server.ws_url)
        assert wer(text, client.transcribe(sample_path("garden"), beam_size=1).text) == 0
        assert wer(text, completed_text(client.stream(sample_path("garden"), language="English", beam_size=1))) == 0


def test_an_upload_carries_every_option_and_returns_words(server, accepted, recording):
    options = {"beam_size": 2, "initial_prompt": "Fruit.", "task": "translate"}
    transcript = Client(server.url).transcribe(
        recording[0], language="de-AT", word_timestamps=True, hotwords="apple", **options
    )
    assert (transcript.text, transcript.language, transcript.duration) == (recording[1], "de", 5.6)
    assert all("".join(word.word for word in segment.words) == segment.text for segment in transcript.segments)
    assert {name: getattr(accepted[-1], name) for name in options} == options
    assert [term.text for term in accepted[-1].terms] == ["apple"]


def test_the_async_client_runs_calls_at_once_and_the_sync_one_works_inside_a_loop(server, recording):
    path, text = recording

    async def main():
        client = AsyncClient(server.url)

        async def streamed():
            return completed_text([segment async for segment in client.stream(path)])

        uploaded, live = await asyncio.gather(client.transcribe(io.BytesIO(path.read_bytes())), streamed())
        return [uploaded.text, live, Client(server.url).transcribe(path).text]

    assert asyncio.run(main()) == [text] * 3


def test_a_partial_comes_while_the_audio_is_still_open(server):
    audio, text = speech(6)
    heard = threading.Event()

    def microphone():
        yield audio[: len(audio) // 2]
        assert heard.wait(60)
        yield audio[len(audio) // 2 :]

    segments = []
    for segment in Client(server.url).stream(microphone()):
        segments.append(segment)
        heard.set()
    assert not segments[0].completed and segments[0].text and text.startswith(segments[0].text.strip())
    assert (completed_text(segments), segments[-1].language) == (text, "en")


def test_a_stall_in_mid_word_cuts_nothing(server):
    audio, text = speech(6)

    def microphone():
        yield from np.array_split(audio[:12_000], 8)
        time.sleep(2.5)
        yield audio[12_000:]

    assert [segment.text.strip() for segment in Client(server.url).stream(microphone()) if segment.completed] == [text]


def test_steady_text_is_all_of_a_completed_segment_and_what_the_server_says_of_a_partial():
    def converse(_, socket):
        while socket.recv() != b"END_OF_AUDIO":
            pass
        for said in ({}, {"steady_text": " One"}, {"steady_text": " Not"}, {"completed": True}):
            socket.send(
                json.dumps({"segments": [{"start": 0, "end": 1, "text": " One two", "completed": False} | said]})
            )

    with mock_server(converse) as url:
        assert [segment.steady_text for segment in Client(url).stream(talk(1)[0])] == ["", " One", "", " One two"]


def test_any_rate_channels_and_int16(server):
    audio, text = talk(2)
    resampled = np.interp(np.arange(0, len(audio), 16_000 / 44_100), np.arange(len(audio)), audio)
    stereo = (np.stack([resampled, resampled], axis=1) * 32767).astype(np.int16)
    chunks = [stereo[:0], *np.array_split(stereo, 37)]
    assert completed_text(Client(server.url).stream(chunks, sample_rate=44_100)) == text


@pytest.mark.parametrize("chunk", [b"\0\0", np.zeros((2, 16_000)), np.zeros(8, np.int64)], ids=["bytes", "2xN", "i64"])
def test_a_bad_chunk_is_named_after_the_text_before_it(server, chunk):
    audio, text = speech(4)
    segments = []
    with pytest.raises(AudioError, match="numpy arrays of floats or int16"):
        segments.extend(Client(server.url).stream([audio, chunk]))
    assert completed_text(segments) == text


def test_stopping_early_frees_the_place_on_the_server(model):
    with running(model, max_clients=1) as server:
        client = Client(server.url)
        first = client.stream(itertools.repeat(talk(1)[0]))
        next(first)
        with pytest.raises(WhisperTRTError, match="WAIT"):
            list(client.stream(talk(1)[0]))
        first.close()

        def is_admitted():
            try:
                return completed_text(client.stream(talk(1)[0])) == talk(1)[1]
            except WhisperTRTError:
                return False

        wait_until(is_admitted)


def test_a_stream_that_is_dropped_stops_though_its_source_is_blocked(server):
    def microphone():
        yield talk(1)[0]
        threading.Event().wait(60)

    stream = Client(server.url).stream(microphone())
    next(stream)
    del stream
    wait_until(lambda: not server.service.streams.in_use, 30)


def test_a_program_can_exit_with_a_stream_open(server):
    program = (
        "import itertools, sys, whisper_trt, numpy as np\n"
        "tone = 0.3 * np.sin(np.arange(16000) * np.pi / 16)\n"
        "stream = whisper_trt.Client(sys.argv[1]).stream(itertools.repeat(tone))\n"
        "next(stream)"
    )
    result = subprocess.run([sys.executable, "-c", program, server.url], cwd=ROOT, capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")


def test_an_upload_waits_for_a_busy_server(model, recording, monkeypatch, caplog):
    monkeypatch.setattr("whisper_trt.server.refusals._HEADERS", {})  # Without Retry-After, the wait is a second.
    model.engine.running.clear()
    with running(model, max_files=1) as server, ThreadPoolExecutor() as threads:
        first = threads.submit(Client(server.url).transcribe, recording[0])
        wait_until(lambda: model.engine.windows)
        with pytest.raises(WhisperTRTError, match="429"):
            Client(server.url, retry_seconds=0).transcribe(recording[0])
        second = threads.submit(Client(server.url).transcribe, recording[0])
        wait_until(lambda: "is busy" in caplog.text)
        model.engine.running.set()
        assert first.result().text == second.result().text == recording[1]


def test_the_wait_is_as_long_as_the_server_asks(monkeypatch, recording):
    waits = []

    async def note(seconds):
        waits.append(seconds)

    async def post(*_, **__):
        if len(waits) < 2:
            return httpx.Response(429, headers={"Retry-After": "7"})
        return httpx.Response(200, json={"segments": [], "language_code": None, "duration": 1})

    monkeypatch.setattr(httpx.AsyncClient, "post", post)
    monkeypatch.setattr(asyncio, "sleep", note)
    with closed_port() as port:
        assert Client(f"http://127.0.0.1:{port}").transcribe(recording[0]).duration == 1
    assert waits == [7, 7]


@pytest.mark.parametrize("call", [Client.transcribe, lambda *given: list(Client.stream(*given))], ids=["file", "live"])
def test_keys_and_absent_servers(model, recording, call, monkeypatch):
    with running(model, api_key="right") as server:
        with pytest.raises(WhisperTRTError, match="needs an API key"):
            call(Client(server.url), recording[0])
        monkeypatch.setenv("WHISPER_TRT_API_KEY", "right")
        assert call(Client(server.url), recording[0])
        with pytest.raises(WhisperTRTError, match="refused the API key") as refusal:
            call(Client(server.url, api_key="secret"), recording[0])
        assert "secret" not in str(refusal.value)
    with closed_port() as port, pytest.raises(WhisperTRTError, match=f"No server answers at ws://127.0.0.1:{port}"):
        call(Client(f"ws://127.0.0.1:{port}/?token=secret"), recording[0])


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("call", [Client.transcribe, lambda *given: list(Client.stream(*given))], ids=["file", "live"])
def test_tls_needs_a_trusted_certificate(model, recording, call, monkeypatch, tmp_path):
    certificate, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with running(model, tls=Tls(certificate, key)) as server:
        with pytest.raises(WhisperTRTError, match="certificate that is not trusted"):
            call(Client(server.url), recording[0])
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        assert call(Client(server.ws_url), recording[0])


def test_refusals_name_their_cause(model, recording, tmp_path):
    (tmp_path / "notes.wav").write_text("Not audio.")
    with running(model, max_prompt_chars=3) as server:
        client = Client(server.url)
        with pytest.raises(AudioError, match=r"notes\.wav is not an audio"):
            client.transcribe(tmp_path / "notes.wav")
        with pytest.raises(AudioError, match="No such file"):
            client.transcribe(tmp_path / "absent.wav")
        with pytest.raises(OptionError, match="the limit is 3"):
            client.transcribe(recording[0], initial_prompt="apple")
        with pytest.raises(WhisperTRTError, match="the limit is 3"):
            list(client.stream(recording[0], initial_prompt="apple"))
        with pytest.raises(OptionError, match="no option 'colour'"):
            client.transcribe(recording[0], colour=2)


def test_a_servers_error_cannot_control_the_terminal():
    error = json.dumps({"status": "ERROR", "message": "bad\x1b[2J"})
    with mock_server(lambda _, socket: socket.send(error)) as url, pytest.raises(WhisperTRTError, match=r"bad \[2J"):
        list(Client(url).stream(talk(1)[0]))


@pytest.mark.parametrize(
    ("url", "websocket", "http"),
    [
        ("ws://h:1", "ws://h:1", "http://h:1/v1/x"),
        ("http://h:1/v1/", "ws://h:1", "http://h:1/v1/x"),
        ("wss://h/asr/?token=t", "wss://h/asr?token=t", "https://h/asr/v1/x?token=t"),
        (" HTTPS://[::1]:2/ ", "wss://[::1]:2", "https://[::1]:2/v1/x"),
    ],
)
def test_one_url_gives_both_addresses(url, websocket, http):
    assert (Endpoint(url).websocket_url, Endpoint(url).http_url("/v1/x")) == (websocket, http)


@pytest.mark.parametrize("url", ["", "localhost:9090", "ftp://h", "ws://", "ws://h:port", "ws://[", "ws://a..b"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(OptionError, match="ws://localhost:9090"):
        Client(url)
