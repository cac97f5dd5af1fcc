"""`whisper-trt serve` as several processes: they must behave as one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import psutil

from benchmarks.scripted import has_ended
from tests.scripted import speech
from tests.server.clients import HTTP, abort, encoded, metrics, sentences, streaming, upload
from tests.server.running import wait_until
from tests.server.test_access import make_certificate
from tests.server.test_command import STICKING_SERVER, launched
from tests.support import model_path, sample, sample_path, wer


def serving(tmp_path, *flags):
    return launched(tmp_path, "-c", STICKING_SERVER, "--front-ends", "2", *flags)


def children(server, module):
    found = psutil.Process(server.process.pid).children()
    return [child for child in found if not has_ended(child) and module in " ".join(child.cmdline())]


def front_ends(server):
    return children(server, "process.front_end")


def engines(server):
    return children(server, "process.child")


def stream_on_each(stack, server, **settings):
    """A front end that is stopped accepts nothing, so the other gets the client. Its VAD is the real one."""
    streams = []
    for other in front_ends(server):
        other.suspend()
        streams.append(stack.enter_context(streaming(server, vad_parameters={"threshold": 0}, **settings)))
        other.resume()
    return streams


def test_limits_health_metrics_and_the_drain_count_across_processes(tmp_path):
    with serving(tmp_path, "--max-clients", "2") as server, ExitStack() as stack:
        streams = stream_on_each(stack, server)
        for _ in range(4):
            with streaming(server) as refused:
                assert refused.messages[0]["code"] == "overloaded"
        (audio, text), send = sentences(12), partial(upload, server, **{"chunking_strategy[threshold]": 0})
        with ThreadPoolExecutor() as threads:
            assert {each.json()["text"] for each in threads.map(send, [encoded(audio)] * 4)} == {text}
        assert HTTP.get(f"{server.url}/health").json()["clients"] == 2
        wait_until(lambda: metrics(server)["encoded_windows_total"] >= 8)
        counted = metrics(server)
        assert (counted["requests_total whisperlive"], counted["errors_total overloaded"]) == (2, 4)

        spoken = [speech(5, seed) for seed in range(2)]
        for stream, (audio, _) in zip(streams, spoken, strict=True):
            stream.send(audio, frame_bytes=2**20)
            stream.receive_until(lambda stream=stream: stream.segments)
        for process in (server.process, *front_ends(server), *engines(server)):  # As systemd does.
            process.terminate()
        assert [(stream.until_closed(), stream.text) for stream in streams] == [(1012, text) for _, text in spoken]
        assert server.process.wait(60) == 0
    assert "Traceback" not in server.log.read_text() and server.log.read_text().count("Listening on") == 1


def test_no_process_outlives_the_supervisor(tmp_path):
    with serving(tmp_path) as server, ExitStack() as stack:
        streams, others = stream_on_each(stack, server), [*front_ends(server), *engines(server)]
        for process in others[1:]:
            process.suspend()
        server.process.kill()
        assert {stream.until_closed() for stream in streams} <= {1011, 1012}
        wait_until(lambda: all(map(has_ended, others)))


def test_real_speech_through_the_engines_process(tmp_path):
    flags = ["--model", model_path("tiny"), "--device", "cpu", "--front-ends", "2", "--max-clients", "4"]
    with launched(tmp_path, "run_server.py", *flags) as server:
        audio, text = sample("garden")
        with streaming(server, language=None) as leaving:
            leaving.send(audio)
            abort(leaving.websocket)
        with streaming(server, language=None, word_timestamps=True) as stream:
            stream.send(audio)
            assert wer(text, stream.finish()) == 0 and stream.completed[0]["words"]
        assert wer(sample("story")[1], upload(server, sample_path("story").read_bytes()).json()["text"]) < 3
        assert upload(server, b"RIFF", language="xx").status_code == 400


def test_streams_are_spread_evenly_over_tls(tmp_path):
    secure = {"ssl": make_certificate(tmp_path)}
    flags = ["--max-clients=40", f"--ssl-certfile={tmp_path}/cert.pem", f"--ssl-keyfile={tmp_path}/key.pem"]
    with serving(tmp_path, *flags) as server, ExitStack() as stack:
        stream_on_each(stack, server, connection=secure)
        for _ in range(28):
            stack.enter_context(streaming(server, connection=secure))
        counts = [sum(each.status == "ESTABLISHED" for each in child.net_connections()) for child in front_ends(server)]
        assert sum(counts) == 30 and min(counts) >= 12
