"""`whisper-trt stream` on standard input and URLs, and a network that goes dead."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest

from tests.audio.media import streamable, wav_bytes, write_media
from tests.clients.support import talk, write_talk
from tests.network import switchable_network
from tests.server.running import running
from tests.support import ROOT
from whisper_trt import Client
from whisper_trt.cli import main
from whisper_trt.clients import media_source
from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.errors import UnavailableError


@contextmanager
def web_server(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def one_response(content):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(content)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/talk"


def write_hls(folder, audio):
    with av.open(str(folder / "talk.m3u8"), "w", "hls", {"hls_time": "2.8", "hls_list_size": "0"}) as output:
        track, frame = (
            output.add_stream("aac", 16000, layout="mono"),
            av.AudioFrame.from_ndarray(audio[None], "flt", "mono"),
        )
        frame.sample_rate, frame.pts = 16000, 0
        output.mux([*track.encode(frame), *track.encode(None)])


@pytest.mark.parametrize(("container", "ending"), [("wav", "end of input"), ("mpegts", "signal"), ("ogg", "signal")])
def test_standard_input_is_captioned_while_it_is_still_open(server, tmp_path, container, ending):
    audio, text = talk(2)
    command = [sys.executable, "-m", "whisper_trt", "stream", "-", "--url", server.url, "--output", tmp_path / "a.json"]
    command.append("--no-whole-sentences")  # The audio stops too soon after the last word to end a sentence.
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(streamable(audio, container))
        process.stdin.flush()
        assert (process.stdout.readline() + process.stdout.readline()).decode().split() == text.split()
        process.send_signal(signal.SIGINT) if ending == "signal" else process.stdin.close()
        assert process.wait(60) == 0
    assert json.loads((tmp_path / "a.json").read_text())["text"] == text


@pytest.mark.parametrize("name", ["talk.flac", "talk.m3u8", "talk.m4a", "joined.wav"])
def test_a_url(server, tmp_path, capsys, name):
    text = write_talk(tmp_path / "talk.flac", 3)
    write_hls(tmp_path, talk(3)[0])
    write_media(tmp_path / "talk.m4a", talk(3)[0], "aac")
    (tmp_path / "joined.wav").write_bytes(b"".join(map(wav_bytes, np.array_split(talk(3)[0], 7))))
    with web_server(tmp_path) as url:
        assert main(["stream", f"{url}/{name}", "--url", server.url, "--output", str(tmp_path / "a.srt")]) == 0
    assert capsys.readouterr().out.split() == text.split()
    assert (tmp_path / "a.srt").read_text().count("-->") == 3


@pytest.mark.parametrize(
    ("number", "warning"), [(0, "lacks a segment at its start"), (1, "audio is missing from 2.8 s to 5.6 s")]
)
def test_a_missing_part_of_a_playlist_is_an_error_after_the_text(server, tmp_path, caplog, capsys, number, warning):
    audio, text = talk(3)
    write_hls(tmp_path, audio)
    (tmp_path / f"talk{number}.ts").unlink()
    with web_server(tmp_path) as url:
        assert main(["stream", f"{url}/talk.m3u8", "--url", server.url]) == 1
    shown = capsys.readouterr()
    assert warning in caplog.text and "audio was lost" in shown.err and shown.out.split()[-6:] == text.split()[-6:]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(("flaw", "status"), [("cut short", 1), ("read as more audio", 0)])
def test_only_a_warning_of_lost_audio_fails(server, tmp_path, caplog, capsys, monkeypatch, piped, flaw, status):
    audio, text = talk(4)
    whole = write_media(tmp_path / "whole.mkv", audio, "flac").read_bytes()
    understated = wav_bytes(audio[:16000])[:44] + wav_bytes(audio)[44:]
    (path := tmp_path / "flawed").write_bytes(whole[: len(whole) // 2] if status else understated)
    with path.open() as source:
        monkeypatch.setattr(sys, "stdin", source)
        assert main(["stream", "-" if piped else str(path), "--url", server.url]) == status
    words = capsys.readouterr().out.split()
    assert flaw in caplog.text and words[:6] == text.split()[:6] and (words == text.split()) == (status == 0)


@pytest.mark.parametrize(
    ("unsent", "ending", "status"),
    [(0, b"\r\n0\r\n\r\n", 0), (0, b"\r\n", 1), (500, b"", 1)],
    ids=["whole", "between", "within"],
)
def test_a_chunked_response_that_breaks_off_is_an_error_after_its_text(server, capsys, unsent, ending, status):
    audio, text = talk(2)
    body = streamable(audio, "wav")
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n" % (len(body) + unsent)
    with one_response(head + body + ending) as url:
        assert main(["stream", url, "--url", server.url]) == status
    shown = capsys.readouterr()
    assert shown.out.split() == text.split() and ("broke off" in shown.err) == bool(status)


def test_half_a_wav_file_on_standard_input_is_an_error_after_its_text(server, tmp_path, capsys, monkeypatch, caplog):
    audio, text = talk(2)
    (tmp_path / "half.wav").write_bytes(wav_bytes(np.tile(audio, 2))[: 44 + 2 * len(audio)])
    with (tmp_path / "half.wav").open() as half:
        monkeypatch.setattr(sys, "stdin", half)
        assert main(["stream", "-", "--url", server.url]) == 1
    shown = capsys.readouterr()
    assert shown.out.split() == text.split() and "audio was lost" in shown.err
    assert "Standard input is cut short" in caplog.text


def test_a_url_that_is_absent_or_silent_is_an_error_that_hides_its_secrets(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(media_source, "STALL_SECONDS", 0.5)
    with web_server(tmp_path) as url, socket.create_server(("127.0.0.1", 0)) as mute:
        assert main(["stream", f"{url}/absent.mp3?token=secret", "--url", server.url]) == 1
        assert main(["stream", f"http://me:secret@127.0.0.1:{mute.getsockname()[1]}/a", "--url", server.url]) == 1
    absent, silent = (line for line in capsys.readouterr().err.splitlines() if line.startswith("whisper-trt"))
    assert "404" in absent and "sent nothing for 0.5 s" in silent and "secret" not in absent + silent


@pytest.mark.parametrize("call", ["stream", "transcribe"])
def test_a_slow_server_is_waited_for_and_a_dead_network_is_not(model, tmp_path, monkeypatch, call):
    monkeypatch.setattr(Endpoint, "dead_after_seconds", 2)
    monkeypatch.setattr("whisper_trt.server.process.host._PING_SECONDS", 0.2)
    write_talk(tmp_path / "a.wav")
    model.engine.running.clear()
    with running(model) as server, switchable_network(server.port) as network:
        client, began = Client(network.url, retry_seconds=0), time.monotonic()
        threading.Timer(4, network.carrying.clear).start()
        with pytest.raises(UnavailableError, match="Nothing has come"):
            list(getattr(client, call)(tmp_path / "a.wav"))
        assert time.monotonic() - began > 4


def test_audio_that_comes_in_bursts_is_not_cut_between_them(server, tmp_path, capsys):
    audio, text = talk(1, words=20)
    os.mkfifo(tmp_path / "pipe")

    def write():
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pipe.write((data := streamable(audio, "wav"))[:100_000])
            time.sleep(3.5)
            pipe.write(data[100_000:])

    threading.Thread(target=write, daemon=True).start()
    assert main(["stream", str(tmp_path / "pipe"), "--url", server.url]) == 0
    assert capsys.readouterr().out.split() == text.split()


def test_a_live_playlist_that_vanishes_is_an_error_after_its_text(server, tmp_path, capsys, model):
    audio, text = talk(2)
    write_hls(tmp_path, audio)
    playlist = tmp_path / "talk.m3u8"
    playlist.write_text(playlist.read_text().replace("#EXT-X-ENDLIST", ""))
    model.engine.refuse = lambda request: playlist.unlink(missing_ok=True)
    with web_server(tmp_path) as url:
        assert main(["stream", f"{url}/talk.m3u8", "--url", server.url]) == 1
    shown = capsys.readouterr()
    assert shown.out.split() == text.split() and "talk.m3u8" in shown.err.splitlines()[-1]
