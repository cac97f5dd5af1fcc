import pytest

from tests.scripted import say
from tests.server.clients import HTTP, encoded, metrics, streaming, upload


def test_health(serve, model):
    health = HTTP.get(f"{serve(max_clients=3, max_files=5).url}/health").json()
    (engine,) = health.pop("engines")
    assert engine.items() >= {"engine": 0, "device": "cpu", "status": "ok", "streams": 0}.items()
    assert health == {
        "status": "ok",
        "model": model.engine.checkpoint.name,
        "device": "cpu",
        "backends": {"encoder": "scripted", "decoder": "scripted"},
        "speakers": False,
        "talks": False,
        "clients": 0,
        "load": 0,
        "max_clients": 3,
        "files": 0,
        "max_files": 5,
        "failed_engines": 0,
    }


def test_metrics_count_what_happened_on_their_own_server(serve, model):
    server, other = serve(), serve()
    model.engine.delay = 0.1
    with streaming(server) as stream:
        stream.send(say("apple bread chair"), frame_bytes=2**20)
        stream.receive()
        assert metrics(server)["streams"] == 1
        stream.finish()
    upload(server, encoded(say("apple bread")))
    upload(server, b"")

    values, statistics = metrics(server), model.engine.statistics
    assert (values["streams"], values["max_streams"], values["files"], values["gpu_memory_bytes"]) == (0, 32, 0, 0)
    assert (values["requests_total whisperlive"], values["requests_total file"]) == (1, 2)
    assert (values["audio_seconds_total stream"], values["audio_seconds_total file"]) == pytest.approx((0.9, 0.6))
    assert (values["errors_total invalid_audio"], values["errors_total overloaded"]) == (1, 0)
    for kind in ("partial", "final"):
        assert values[f"{kind}_latency_seconds_count"] == 1 and values[f"{kind}_latency_seconds_sum"] >= 0.1
    for name in ("encoder_batches", "encoded_windows", "decoder_steps", "stepped_windows", "queue_wait_seconds"):
        assert values[f"{name}_total"] == getattr(statistics, name)
    assert values["encoded_windows_total"] >= 3
    assert metrics(other)["audio_seconds_total stream"] == 0
