"""`whisper-trt serve` and `run_server.py`."""

import argparse
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import fields
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.server.clients import HTTP, metrics, streaming
from tests.server.running import wait_until
from tests.support import ROOT, model_path, sample, wer
from whisper_trt.cli import main, serve
from whisper_trt.server.settings import ServerSettings

# The real command around a scripted model, whose engine sticks on a signal.
STICKING_SERVER = """
import signal, sys
from unittest import mock
from tests.scripted import load_engines, scripted_model
from whisper_trt.cli import main
mock.patch("whisper_trt.transcriber.load_engines", load_engines).start()
with scripted_model() as model, mock.patch("whisper_trt.transcriber.load_model", return_value=model):
    signal.signal(signal.SIGUSR1, lambda *_: setattr(model.engine, "busy_seconds", 1000))
    sys.exit(main(["serve", *sys.argv[1:]]))
"""


@contextmanager
def launched(tmp_path, *arguments, port=0):
    log, command = tmp_path / "log", [sys.executable, *arguments, "--port", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)
    try:
        wait_until(lambda: "Listening on" in log.read_text() or process.poll() is not None, 300)
        assert process.poll() is None, log.read_text()
        address = re.search(r"Listening on http(s?://\S+)", log.read_text())[1]
        yield SimpleNamespace(process=process, log=log, url="http" + address, ws_url="ws" + address)
    finally:
        process.kill()
        process.wait()


def test_sigterm_completes_the_open_utterance_then_exits(tmp_path):
    audio, text = sample("garden")
    flags = ["--model", model_path("tiny"), "--device", "cpu", "--drain-timeout", "300"]
    with launched(tmp_path, "run_server.py", *flags) as server, streaming(server) as stream:
        assert HTTP.get(f"{server.url}/health").json()["status"] == "ok"
        stream.send(audio, frame_bytes=2**20)
        wait_until(lambda: metrics(server)["audio_seconds_total stream"])
        server.process.terminate()
        assert (stream.until_closed(), wer(text, stream.text), server.process.wait(60)) == (1012, 0, 0)
    assert not re.search("Traceback|flowers|Warning: anyone", server.log.read_text())


def test_a_stuck_engine_exits_with_a_failure(tmp_path):
    with launched(tmp_path, "-c", STICKING_SERVER) as server, streaming(server) as stream:
        server.process.send_signal(signal.SIGUSR1)
        assert (stream.until_closed(), server.process.wait(60)) == (1011, 1)
    assert "The engine is stuck" in server.log.read_text()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "run_server.py", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--max-clients" in result.stdout
    assert not re.search(r"\| +(torch|numpy|uvicorn|starlette|av)$", result.stderr, re.MULTILINE)


def test_every_limit_has_a_flag_and_a_documented_default():
    parser, page = argparse.ArgumentParser(), (ROOT / "docs" / "server.md").read_text()
    serve.add_server_arguments(parser)
    for field in fields(ServerSettings):
        if field.name.startswith("max_") or field.name.endswith("_timeout"):
            flag = "--" + field.name.replace("_", "-")
            assert getattr(serve.server_settings(parser.parse_args([flag, "77"])), field.name) == 77
            assert f"| `{flag}` | {field.default or ''}" in page


@pytest.fixture
def start(monkeypatch):
    """Runs the command as far as the loading of the model, and gives what it would serve with."""
    monkeypatch.setattr(os, "environ", {})

    def start(flags):
        with mock.patch.object(serve, "_serve", return_value=0) as serving:
            status = main(["serve", "--port", "0", *flags.split()])
        return serving.call_args.args if status == 0 else status

    return start


def test_whisperlives_flags_are_honoured(start, caplog):
    flags = "-b faster_whisper -fw my/model --max_clients 7 --max_connection_time 60 --batch_max_size 4 --api_key k"
    options, settings, *_ = start(
        f"{flags} --cors-origins https://a.example,http://b.example --raw_pcm_input -c /c -omp 3"
    )
    assert (options.backend, options.model, options.max_batch_size) == ("auto", "my/model", 4)
    origins = ("https://a.example", "http://b.example")
    assert settings == ServerSettings(
        max_clients=7, max_stream_seconds=60, api_key="k", allowed_origins=origins, raw_pcm_input=True
    )
    assert (os.environ["WHISPER_TRT_CACHE"], os.environ["OMP_NUM_THREADS"]) == ("/c", "3")
    assert "--backend auto" in caplog.text


def test_whisperlives_other_ports_are_listened_on(start):
    with mock.patch.object(serve, "bind", side_effect=lambda host, port: socket.socket()) as bind:
        start("-p 9091 --enable_rest --metrics_port 9100 --api-key k")
    assert [call.args[1] for call in bind.call_args_list] == [9091, 8000, 9100]


def test_whisperlives_needless_flags_say_why(start, caplog):
    start("-m --trt_py_session -nsm --batch_inference --batch_window_ms 50")
    assert caplog.text.count("has no effect: ") == 5


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("-b tensorrt -trt engines", "--backend tensorrt --model NAME"),
        ("-b openvino", "--backend torch --device cpu"),
        ("--rate_limit_rpm 60", "reverse proxy"),
        ("--max-clients 0", "max_clients must be"),
        ("--beam-size 9", "from 1 to 8"),
        ("--api-key=", "not empty"),
        ("--allowed-origins example.com", "https://example.com"),
        ("--ssl-certfile missing.pem", "missing.pem"),
        ("--ssl-keyfile key.pem", "needs --ssl-certfile"),
        ("--port 70000", "port must be"),
    ],
)
def test_a_flag_that_cannot_be_used_stops_before_the_model_loads(start, capsys, flags, advice):
    assert start(flags) == 2
    assert advice in capsys.readouterr().err


def test_a_port_in_use_stops_before_the_model_loads(start, capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert start(f"--port {other.getsockname()[1]}") == 1
    assert "Choose another --host or --port" in capsys.readouterr().err


def test_listening_beyond_loopback_with_no_key_warns(start, caplog):
    start("--host 0.0.0.0")
    assert "Set --api-key" in caplog.text
    caplog.clear()
    os.environ["WHISPER_TRT_API_KEY"] = "k"
    assert start("--host 0.0.0.0")[1].api_key == "k" and not caplog.text
