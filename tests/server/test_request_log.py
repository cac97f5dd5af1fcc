import json
import logging
import re

import pytest

from tests.scripted import say
from tests.server.clients import HTTP, abort, connected, encoded, metrics, streaming, upload
from tests.server.running import wait_until
from whisper_trt.errors import DecodingError
from whisper_trt.server.log_format import LogSettings

KEY = {"Authorization": "Bearer secret"}


@pytest.fixture
def logged(tmp_path):
    """Sets the log up as `serve` does, and gives a function that waits for so many lines about requests."""
    root, ours = logging.getLogger(), logging.getLogger("whisper_trt")
    level, path = ours.level, tmp_path / "log"

    def lines(count):
        wait_until(lambda: path.read_text().count("outcome=") >= count)
        assert "secret" not in path.read_text() and "apple" not in path.read_text()
        return [line for line in path.read_text().splitlines() if "outcome=" in line]

    with path.open("w") as file:
        root.addHandler(handler := logging.StreamHandler(file))
        yield lines
        root.removeHandler(handler)
    ours.setLevel(level)
    logging.captureWarnings(False)


def test_each_request_has_a_line_with_the_id_that_its_client_got(logged, serve):
    LogSettings(format="json").apply()
    server, expected = serve(api_key="secret"), {}
    HTTP.get(f"{server.url}/health")
    for content, headers, outcome in (
        (encoded(say("apple bread")), KEY, ("file", 0.6, "ok")),
        (b"apple", KEY, ("file", 0, "invalid_audio")),
        (b"", None, ("file", 0, "invalid_api_key")),
    ):
        expected[upload(server, content, "apple.wav", headers).headers["x-request-id"]] = outcome
    with streaming(server, "/apple?token=secret", uid="apple") as stream:
        stream.send(say("apple"))
        stream.finish()
        expected[stream.messages[0]["request_id"]] = ("whisperlive", 0.3, "ok")
    with connected(server, "/v1/realtime?token=secret") as stream:
        expected[stream.receive()["session"]["id"].removeprefix("sess_")] = ("realtime", 0, "client_closed")
    with connected(server, "/v1/listen?token=secret&encoding=alaw&sample_rate=8000") as stream:
        expected[stream.websocket.response.headers["x-request-id"]] = ("deepgram", 0, "client_left")
        abort(stream.websocket)
    lines = list(map(json.loads, logged(6)))
    assert {
        line["request_id"]: (line["protocol"], line["audio_seconds"], line["outcome"]) for line in lines
    } == expected
    assert all(line["level"] == "info" and line["time"].endswith("+00:00") and line["seconds"] < 60 for line in lines)


def test_a_plain_line_and_the_latency_of_files(logged, serve):
    LogSettings().apply()
    request_id = upload(server := serve(), encoded(say("apple"))).headers["x-request-id"]
    figures = r"protocol=file audio_seconds=0.3 seconds=[\d.]+ outcome=ok errors=0 model=\S+"
    assert re.fullmatch(rf"\d{{4}}-\d\d-\d\dT[\d:.]+\+00:00 request_id={request_id} {figures}", logged(1)[0])
    assert metrics(server)["file_latency_seconds_count"] == 1


@pytest.mark.parametrize("format", ["text", "json"])
def test_the_callers_ids_and_key_are_in_each_line_as_bounded_text(logged, serve, model, tmp_path, format):
    LogSettings(format=format).apply()
    model.engine.refuse = lambda request: DecodingError("It failed.")
    trace, sent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", 'a key=b "\u2028\x9b' + "x" * 500
    headers = KEY | {"X-Request-ID": sent.encode(), "traceparent": trace}
    own_id = upload(serve(api_key="secret"), encoded(say("bread")), headers=headers).headers["x-request-id"]
    logged(1)
    lines = [line for line in (tmp_path / "log").read_text().splitlines() if own_id in line]
    expected = {"caller_request_id": sent[:128], "traceparent": trace, "key": "api-key"}
    assert len(lines) == 2  # The failure, and the end.
    for line in lines:
        if format == "json":
            assert expected.items() <= json.loads(line).items()
        else:
            assert f" caller_request_id={json.dumps(sent[:128])} traceparent={trace} key=api-key" in line
