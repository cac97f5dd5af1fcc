"""What the whole server holds, what its gauges say of that, and what it does when it runs short."""

import asyncio
import errno
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from benchmarks.scripted import ENGINE, scripted_server
from tests.scripted import say, scripted_model
from tests.server.clients import (
    HTTP,
    PATIENCE,
    connected,
    encoded,
    healthy_stream,
    metrics,
    sentences,
    streaming,
    upload,
)
from tests.server.running import wait_until
from tests.support import silence
from whisper_trt.options import TranscriptionOptions
from whisper_trt.server.access.tokens import Caller
from whisper_trt.server.admission import SharedSemaphore
from whisper_trt.server.counters import Counts, Shared
from whisper_trt.server.refusals import Refusal
from whisper_trt.server.request_log import RequestRecord, logged
from whisper_trt.server.service import Service
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.visit import Visit

CLIP = encoded(say("apple bread"))


@pytest.fixture
def counts():
    """As each of three processes sees them."""
    descriptor = Counts.allocate(3)
    yield [Counts(descriptor, 3, own) for own in range(3)]
    os.close(descriptor)


def test_a_transport_with_no_asgi_is_admitted_counted_and_logged(model, caplog):
    service = Service(model, ServerSettings(max_clients=1), Shared())
    caplog.set_level("INFO", "whisper_trt")
    with logged(RequestRecord("tcp", Caller(service.keyring.anonymous))) as record:
        with (visit := Visit(service, record)).admit_stream():
            visit.count_audio("stream", 2)
            with pytest.raises(Refusal, match="full") as refused, Visit(service, record).admit_stream():
                pass
        visit.report(refused.value)
    assert "protocol=tcp audio_seconds=2" in caplog.text and "outcome=overloaded" in caplog.text
    assert service.streams.in_use == 0


@pytest.mark.parametrize(
    ("asked", "admitted"), [({}, 6), ({"word_timestamps": True}, 5), ({"enable_diarization": True}, 3)]
)
def test_the_gauges_show_a_full_server_when_admission_refuses(serve, asked, admitted):
    with scripted_model(speakers=True) as model, ExitStack() as stack:
        model.engine.device = "cuda:0"  # Only there do word times count.
        model.engine.limits = replace(model.engine.limits, folds=True)
        model.engine.speed = replace(model.engine.speed, stream_seconds=0.001)
        server = serve(model, capacity=6)
        for _ in range(admitted):
            assert metrics(server)["stream_load"] < 6
            stack.enter_context(streaming(server, **asked)).send(say("apple"), frame_bytes=2**20)
        wait_until(lambda: metrics(server)["stream_load"] == 6)
        assert stack.enter_context(streaming(server)).messages[0]["status"] == "WAIT"
        health = HTTP.get(f"{server.url}/health").json()
        assert (health["clients"], health["load"], health["max_clients"]) == (admitted, 6, 6)
        stack.close()
        wait_until(lambda: metrics(server)["stream_load"] == 0)


def test_processes_share_a_semaphore_evenly_and_never_pass_its_limit(counts):
    async def run():
        semaphores, held, seen = [SharedSemaphore(each, "windows", 6) for each in counts], [0, 0, 0], []

        async def work(number):
            while True:
                async with semaphores[number]:
                    held[number] += 1
                    seen.append(tuple(held))
                    await asyncio.sleep(0.02)
                    held[number] -= 1

        tasks = []
        for number, expected in enumerate([(6, 0, 0), (3, 3, 0), (2, 2, 2)]):
            tasks += [asyncio.create_task(work(number)) for _ in range(10)]
            while expected not in seen:
                await asyncio.sleep(0.01)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert max(map(sum, seen)) == 6 and semaphores[0].in_use == 0 and not semaphores[0].locked()

    asyncio.run(asyncio.wait_for(run(), PATIENCE))


def test_a_frozen_process_that_waits_costs_one_place(counts):
    async def run():
        counts[1]["waiting for windows"].add(1)
        semaphore = SharedSemaphore(counts[0], "windows", 4)
        while not semaphore.locked():
            await semaphore.acquire()
        return semaphore.in_use

    assert asyncio.run(run()) == 3


def test_front_ends_together_read_as_many_files_and_windows_as_one(counts, model):
    services = [Service(model, ServerSettings(), Shared(each)) for each in counts]
    audio = sentences(400)[0]
    model.engine.running.clear()

    async def run():
        files = [
            each.recognizer.open_file(audio, TranscriptionOptions(language="en"), turn=each.file_turns)
            for each in services
        ]
        tasks = [asyncio.create_task(file.transcript()) for file in files]
        await asyncio.to_thread(wait_until, lambda: model.engine.windows >= 24)
        await asyncio.sleep(0.3)
        assert (model.engine.windows, sorted(bool(file.duration) for file in files)) == (24, [False, True, True])
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    asyncio.run(run())


def test_a_short_clip_passes_two_long_uploads_and_a_third_waits_its_turn(server, model):
    audio, text = sentences(600)
    model.engine.delay, long = 0.5, encoded(audio)
    with ThreadPoolExecutor() as threads:
        uploads = [threads.submit(upload, server, long) for _ in range(3)]
        wait_until(lambda: server.service.shared.counts["waiting for files being read"].total)
        assert upload(server, CLIP).json()["text"] == "apple bread"
        assert server.service.file_turns.in_use == 2 and not any(each.done() for each in uploads)
        assert upload(server, b"no audio").status_code == 400
        model.engine.delay = 0
        assert [each.result().json()["text"] for each in uploads] == [text] * 3


def test_a_long_upload_that_states_no_length_is_whole_after_it_was_measured(server):
    audio, text = sentences(2)
    flac = bytearray(encoded(np.concatenate([audio, silence(200), audio]), "FLAC"))
    flac[22:26] = bytes(4)
    (held := server.service.shared.counts["files being read"]).add(2)
    with ThreadPoolExecutor() as threads:
        uploading = threads.submit(upload, server, bytes(flac))
        wait_until(lambda: server.service.shared.counts["waiting for files being read"].total)
        held.add(-2)
        assert uploading.result().json()["text"] == f"{text} {text}"


def test_backlogs_have_a_total_and_lose_nothing(serve, model):
    server, (audio, text) = serve(max_buffer_seconds=40, max_backlog_disk_mb=0.5), sentences(25)
    model.engine.running.clear()

    def transcribe(_):
        with streaming(server) as stream:
            stream.send(audio, frame_bytes=2**15)
            return stream.finish()

    with ThreadPoolExecutor() as threads:
        texts = threads.map(transcribe, range(3))
        wait_until(lambda: server.service.backlog_bytes.in_use > 2**19)
        time.sleep(0.5)
        in_use = server.service.backlog_bytes.in_use
        model.engine.running.set()
        assert list(texts) == [text] * 3
    assert in_use < 2**19 + 4 * 2**15 and server.service.backlog_bytes.in_use == 0


def test_decoders_for_containers_have_a_total(server):
    (taken := server.service.decoders.count).add(others := server.service.decoders.limit - 1)
    with connected(server, "/v1/listen"):
        with pytest.raises(InvalidStatus) as refused, connected(server, "/v1/listen"):
            pass
        assert refused.value.response.status_code == 503 and b"streams in containers" in refused.value.response.body
        with connected(server, "/v1/listen?encoding=mulaw&sample_rate=8000"):
            assert server.service.streams.in_use == 2
    wait_until(lambda: taken.total == others)


def is_open(connection):
    with suppress(BlockingIOError):
        return bool(connection.recv(1, socket.MSG_DONTWAIT))
    return True


def test_connections_that_send_nothing_have_a_total_and_keep_nobody_out(serve):
    server = serve(handshake_timeout=3600)
    with healthy_stream(server), ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(300)]
        wait_until(lambda: sum(map(is_open, silent)) == 256)
        assert upload(server, CLIP).status_code == 200


@pytest.mark.parametrize("sent", [b"", b"GET /hea"])
def test_a_connection_must_send_a_request_in_time(serve, sent):
    with socket.create_connection(("127.0.0.1", serve(handshake_timeout=0.2).port), PATIENCE) as connection:
        connection.sendall(sent)
        assert connection.recv(1) == b""


def test_streams_that_send_no_handshake_have_a_total(server):
    server.service.handshakes.count.add(server.service.handshakes.limit - 1)
    with connected(server):
        wait_until(lambda: server.service.handshakes.in_use == 256)
        with connected(server) as refused:
            assert refused.until_closed() == 1013


@pytest.mark.parametrize("call", ["tempfile.TemporaryFile", "socket.socketpair", "subprocess.Popen"])
@pytest.mark.parametrize("route", ["/v1/audio/transcriptions", "/v1/listen"])
def test_out_of_descriptors_an_upload_is_told_to_come_back(server, monkeypatch, call, route):
    def fail(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    body = {"files": {"file": CLIP}} if "audio" in route else {"content": CLIP}
    with monkeypatch.context() as patch:
        patch.setattr(call, fail)
        refused = HTTP.post(server.url + route, **body)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "5") and "file descriptors" in refused.text
    assert "apple bread" in HTTP.post(server.url + route, **body).text


def test_the_server_goes_on_without_an_engine_that_keeps_failing(tmp_path):
    with scripted_server(tmp_path, "--device=cpu,cpu") as server:
        server.wait_until_whole(1)
        whole = server.health()["max_clients"]
        with healthy_stream(server), healthy_stream(server):
            (tmp_path / "refuse").touch()
            server.children(ENGINE)[0].send_signal(signal.SIGUSR2)
            wait_until(lambda: server.health()["failed_engines"] == 1, 120)
        health, counted = server.health(), metrics(server)
        assert (health["status"], sorted(each["status"] for each in health["engines"])) == ("ok", ["failed", "ok"])
        assert health["max_clients"] == counted["max_streams"] == whole / 2
        assert sum(value for name, value in counted.items() if name.startswith("engine_failed")) == 1
        assert upload(server, CLIP).json()["text"] == "apple bread"
        server.children(ENGINE)[0].send_signal(signal.SIGUSR2)
        assert server.process.wait(120) == 1
    assert server.log.read_text().count("times in a row. The server goes on without it") == 1
