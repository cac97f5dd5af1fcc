"""`--finish-streams`, and what probes see meanwhile."""

from tests.scripted import say
from tests.server.clients import HTTP, encoded, metrics, status_of, streaming, upload, uploading
from tests.server.running import wait_until
from tests.server.test_command import STICKING_SERVER, launched
from whisper_trt.server.service import WATCH_SECONDS


def probes(server):
    return [HTTP.get(server.url + path).status_code for path in ("/health", "/live", "/metrics")]


def outlast_a_drain(stream):
    """A drain ends a stream at its next look at the service."""
    count = len(stream.messages)
    stream.receive_until(lambda: sum(each.get("message") == "HEARTBEAT" for each in stream.messages[count:]) > 2)


def test_open_work_goes_on_new_work_is_refused_and_the_last_stream_ends_the_server(serve, model):
    server = serve(finish_streams=3600, drain_timeout=0)
    model.engine.running.clear()
    with streaming(server, heartbeat_seconds=WATCH_SECONDS) as stream, uploading(server, encoded(say("chair"))) as file:
        wait_until(lambda: model.engine.windows)
        server.service.drain()
        assert probes(server) == [503, 200, 200]
        with streaming(server) as refused:
            assert refused.messages[0]["code"] == "shutting_down"
        assert upload(server, encoded(say("apple"))).status_code == 503
        outlast_a_drain(stream)
        model.engine.running.set()
        stream.send(say("apple bread"))
        assert (status_of(file), stream.finish()) == (200, "apple bread")
    wait_until(lambda: not server.thread.is_alive())


def test_the_drain_follows_and_has_its_whole_time(serve, model):
    server = serve(finish_streams=0.3, drain_timeout=60)
    model.engine.running.clear()
    with streaming(server) as stream:
        stream.send(say("apple bread"), 2**20)
        wait_until(lambda: model.engine.windows)
        server.service.drain()
        wait_until(lambda: server.service.ends_streams)
        model.engine.running.set()
        assert (stream.until_closed(), stream.text) == (1012, "apple bread")


def test_a_second_signal_moves_on_to_the_drain(tmp_path):
    flags = ["--finish-streams=3600", "--front-ends=1"]
    with launched(tmp_path, "-c", STICKING_SERVER, *flags) as server:
        with streaming(server, heartbeat_seconds=WATCH_SECONDS) as stream:
            server.process.terminate()
            wait_until(lambda: probes(server) == [503, 200, 200])
            outlast_a_drain(stream)
            stream.send(say("apple bread"), 2**20)
            wait_until(lambda: metrics(server)["audio_seconds_total stream"])
            server.process.terminate()
            assert (stream.until_closed(), stream.text) == (1012, "apple bread")
        assert server.process.wait(60) == 0


def test_live_needs_no_key_and_fails_after_a_fault(serve, model):
    server = serve(api_key="secret")
    assert probes(server) == [200, 200, 401]
    with server.service.connection():  # Or the server would exit before it could be asked.
        model.engine.die()
        assert probes(server) == [503, 503, 401]
