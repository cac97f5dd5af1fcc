"""What a named key may do, what is recorded of it, and what happens when it is removed."""

import base64
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.scripted import say
from tests.server.access.support import bearer, grant, holding, status, token_of, upgrade
from tests.server.clients import HTTP, abort, connected, encoded, raw, streaming, upload
from tests.server.running import wait_until
from tests.server.test_deepgram import RAW_PATH
from tests.server.test_front_ends import front_ends, serving, stream_on_each
from tests.support import silence
from whisper_trt import Client
from whisper_trt.clients.errors import ServerError, UnavailableError
from whisper_trt.errors import DecodingError
from whisper_trt.server.access.editing import add_key, remove_key

AUDIO = say("apple bread")
POSTS = ("audio/transcriptions", "audio/translations", "listen", "subtitles", "auth/grant", "realtime/client_secrets")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "keys.toml"


def total(server, scraper, name, **labels):
    families = text_string_to_metric_families(HTTP.get(f"{server.url}/metrics", headers=bearer(scraper)).text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"whisper_trt_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def on_every_route(server, credential):
    """The statuses of all the routes that need a key, but for /metrics."""
    answers = [HTTP.post(f"{server.url}/v1/{path}", headers=bearer(credential)) for path in POSTS]
    answers += [HTTP.get(f"{server.url}/v1/{path}", headers=bearer(credential)) for path in ("models", "models/x")]
    answers += [upgrade(server, path, **holding(credential)) for path in ("/", "/metrics", "/v1/realtime", RAW_PATH)]
    return {answer.status_code for answer in answers}


def append(stream, audio):
    event = {"type": "input_audio_buffer.append", "audio": base64.b64encode(raw(audio, rate=24000)).decode()}
    stream.websocket.send(json.dumps(event))


def test_a_key_at_its_limit_is_refused_in_each_protocols_form(serve, model, path):
    small, other = add_key(path, "small", max_streams=2, max_files=1), add_key(path, "other")
    server = serve(keys=path)
    token = token_of(server, small)
    with streaming(server, connection=holding(token), channels=2, split_channels=True):
        with streaming(server, connection=holding(small)) as refused:
            assert (refused.messages[0]["status"], refused.until_closed()) == ("WAIT", 1013)
            assert "The key small is full (limit on streams: 2)" in refused.messages[0]["reason"]
        with connected(server, "/v1/realtime", **holding(token)) as refused:
            assert refused.until_closed() == 1013
        refusal = upgrade(server, RAW_PATH, **holding(small))
        assert (refusal.status_code, refusal.json()["err_code"]) == (503, "OVERLOADED")
        assert [total(server, other, name, key="small") for name in ("key_streams", "key_max_streams")] == [2, 2]
    model.engine.running.clear()
    with ThreadPoolExecutor() as threads:
        held = [threads.submit(upload, server, encoded(AUDIO), headers=bearer(key)) for key in (token, other, other)]
        wait_until(lambda: server.service.files.in_use == 3)
        refusals = [upload(server, b"", headers=bearer(small))]
        refusals += [HTTP.post(f"{server.url}/v1/{route}", headers=bearer(small)) for route in ("listen", "subtitles")]
        model.engine.running.set()
    assert {(each.status_code, each.headers["retry-after"]) for each in refusals} == {(429, "5")}
    assert {each.result().json()["text"] for each in held} == {"apple bread"}
    assert total(server, other, "key_errors_total", key="small", code="overloaded") == 6


def test_a_key_for_metrics_can_do_nothing_else(serve, path):
    key = add_key(path, "prometheus", metrics_only=True)
    assert status(server := serve(keys=path), key, "/metrics") == 200 and on_every_route(server, key) == {403}


def test_usage_adds_up_to_what_was_sent(serve, model, path, caplog):
    caplog.set_level(logging.INFO)
    live, batch = add_key(path, "live"), add_key(path, "batch")
    server, stereo = serve(keys=path), np.stack([AUDIO, AUDIO], axis=1)
    with streaming(server, connection=holding(token_of(server, live)), channels=2, split_channels=True) as stream:
        stream.send(stereo)
        stream.finish()
    with connected(server, RAW_PATH, **holding(live)) as stream:
        stream.send(raw(AUDIO))
        wait_until(lambda: total(server, live, "key_audio_seconds_total") > 1.19)
        abort(stream.websocket)
    upload(server, encoded(np.concatenate([AUDIO, silence(4)])), headers=bearer(batch))
    upload(server, encoded(stereo), headers=bearer(batch), split_channels=True)
    upload(server, b"not audio", headers=bearer(batch))
    model.engine.refuse = lambda request: DecodingError("It failed.")
    assert upload(server, encoded(AUDIO), headers=bearer(batch)).status_code == 500
    wait_until(lambda: not server.service.connections)
    for key, source, requests, seconds in (("live", "stream", 2, 1.2), ("batch", "file", 4, 5.8)):
        labels = {"key": key, "model": model.engine.checkpoint.name}
        assert total(server, live, "key_requests_total", **labels) == requests
        assert total(server, live, "key_audio_seconds_total", source=source, **labels) == pytest.approx(seconds)
        lines = [record.fields for record in caplog.records if getattr(record, "fields", {}).get("key") == key]
        assert sum(line["audio_seconds"] for line in lines) == pytest.approx(seconds)
    assert total(server, live, "key_requests_total") == total(server, live, "requests_total")
    assert live not in caplog.text and batch not in caplog.text


def test_replacing_a_key_ends_its_streams_after_their_last_words_and_lets_its_files_finish(serve, model, path):
    old, other = add_key(path, "team"), add_key(path, "other")
    server = serve(keys=path)
    token = token_of(server, old)

    def speak_for_ever():
        while True:
            yield silence(0.1)
            time.sleep(0.1)

    with ExitStack() as stack:
        bystander = stack.enter_context(streaming(server, connection=holding(other)))
        whisperlive = stack.enter_context(streaming(server, connection=holding(old)))
        deepgram, realtime = (
            stack.enter_context(connected(server, route, **holding(token))) for route in (RAW_PATH, "/v1/realtime")
        )
        threads = stack.enter_context(ThreadPoolExecutor())
        ours = threads.submit(lambda: list(Client(server.ws_url, api_key=old).stream(speak_for_ever())))
        wait_until(lambda: server.service.streams.in_use == 5)
        model.engine.running.clear()
        file = threads.submit(upload, server, encoded(AUDIO), headers=bearer(old))
        whisperlive.send(AUDIO)
        deepgram.send(raw(AUDIO))
        append(realtime, AUDIO)
        wait_until(lambda: server.service.files.in_use)
        remove_key(path, "team")
        new = add_key(path, "team")
        wait_until(lambda: status(server, old) == 401)
        model.engine.running.set()
        assert [stream.until_closed() for stream in (whisperlive, deepgram, realtime)] == [1008] * 3
        assert (whisperlive.text, whisperlive.messages[-1]["code"]) == ("apple bread", "invalid_api_key")
        assert "apple bread" in json.dumps([each for each in deepgram.messages if each.get("is_final")])
        assert "".join(each.get("delta", "") for each in realtime.messages).strip() == "apple bread"
        assert deepgram.messages[-1]["code"] == realtime.messages[-1]["error"]["code"] == "invalid_api_key"
        assert isinstance(error := ours.exception(60), ServerError) and not isinstance(error, UnavailableError)
        assert "revoked" in str(error) and file.result().json()["text"] == "apple bread"
        bystander.send(AUDIO)
        assert bystander.finish() == "apple bread"
    assert (status(server, new), status(server, token)) == (200, 401)


def on_each_front_end(server, ask):
    answers = []
    for other in front_ends(server):
        other.suspend()
        try:
            answers.append(ask())
        finally:
            other.resume()
    return answers


def test_two_front_ends_share_the_limits_the_tokens_and_the_last_good_file(tmp_path, path):
    small, large = add_key(path, "small", max_streams=2), add_key(path, "large")
    with serving(tmp_path, "--keys", str(path), "--max-clients", "4") as server:
        gone = add_key(path, "gone")
        good, orphaned, expired = token_of(server, small), token_of(server, gone), token_of(server, small, 1)
        remove_key(path, "gone")
        with ExitStack() as stack:
            streams = stream_on_each(stack, server, connection=holding(good))

            def first_reply():
                with streaming(server, connection=holding(small)) as stream:
                    return stream.messages[0].get("code")

            assert on_each_front_end(server, first_reply) == ["overloaded"] * 2
            streams += stream_on_each(stack, server, connection=holding(large))
            for stream in streams:
                stream.send(AUDIO)
                assert stream.finish() == "apple bread"
        for key in ("small", "large"):
            assert total(server, large, "key_audio_seconds_total", key=key) == pytest.approx(1.2)
        assert total(server, large, "key_errors_total") == total(server, large, "key_errors_total", key="small") == 2

        wait_until(lambda: on_each_front_end(server, lambda: status(server, orphaned)) == [401, 401])
        wait_until(lambda: status(server, expired) == 401)
        (head, _, signature), later = expired.split("."), good.split(".")[1]
        for token in (expired, f"{head}.{later}.{signature}", orphaned):
            answers = on_each_front_end(
                server, lambda t=token: {*on_every_route(server, t), status(server, t, "/metrics")}
            )
            assert answers == [{401}, {401}]

        path.write_text("half = ")
        wait_until(lambda: total(server, large, "key_file_invalid") == 1)
        (killed := front_ends(server)[0]).kill()
        wait_until(lambda: len({*front_ends(server)} - {killed}) == 2)
        assert on_each_front_end(server, lambda: (status(server, good), status(server, gone))) == [(200, 401)] * 2
        assert grant(server, large).status_code == 200
    log = server.log.read_text()
    assert log.count("The last good keys stay in force") == 1 and "key=small" in log
    assert not any(secret in log for secret in (small, large, gone, good, "Traceback"))
