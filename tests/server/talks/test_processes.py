"""A talk across front ends, and across servers behind deploy/haproxy.cfg."""

from contextlib import ExitStack, contextmanager

from benchmarks.scripted import FRONT_END, scripted_server
from tests.deploy.test_rolling_upgrade import proxying
from tests.server.clients import HTTP, metrics, streaming
from tests.server.running import wait_until
from tests.server.talks.readers import link_of, reading, utter


@contextmanager
def stopped(front_end):
    """It accepts nothing, so the other gets the client."""
    front_end.suspend()
    yield
    front_end.resume()


def test_a_talk_is_read_on_any_front_end_and_outlasts_the_speakers(tmp_path):
    with scripted_server(tmp_path, "--device=cpu", "--talks", "--front-ends=2") as server, ExitStack() as stack:
        server.wait_until_whole(2)
        speakers, readers = server.children(FRONT_END)
        with stopped(readers):
            stream = stack.enter_context(streaming(server, share=True))
        (talk, secret), first = link_of(stream), utter(stream, 1)
        with stopped(speakers):
            reader = stack.enter_context(reading(server, talk))
        reader.until(lambda: reader.text == first)
        assert [metrics(server)[name] for name in ("talks live", "readers", "streams")] == [1, 1, 1]
        speakers.kill()
        reader.until(lambda: "away" in reader.states)
        with streaming(server, share=secret) as stream:
            second = utter(stream, 2)
            stream.finish()
        assert (reader.until().text, reader.states) == (f"{first} {second}", ["live", "away", "live", "ended"])
        assert HTTP.get(f"{server.url}/talks/{talk}").json()["text"] == reader.text
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert not any(each in server.log.read_text() for each in (talk, secret, "Traceback"))


def test_the_proxy_keeps_talks_on_one_server_until_that_stops(serve, tmp_path):
    servers = {name: serve(talks=True) for name in "ab"}
    with proxying(tmp_path, servers) as proxy:
        with streaming(proxy, "/?share=1", share=True) as stream:
            talk, secret = link_of(stream)
            assert {HTTP.get(f"{proxy.url}/talks/{talk}").status_code for _ in range(4)} == {200}
            [name] = [name for name, each in servers.items() if each.service.streams.in_use]
            with streaming(proxy):
                assert [each.service.streams.in_use for each in servers.values()] == [1, 1]
            servers[name].service.drain()
            stream.until_closed()
        wait_until(lambda: f"whisper-trt/{name} is DOWN" in proxy.log.read_text())
        with streaming(proxy, "/?share=1", share=secret) as stream, reading(proxy, talk) as reader:
            text = utter(stream, 1)
            stream.finish()
            assert reader.until().text == text
