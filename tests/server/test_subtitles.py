"""`/v1/subtitles`. The `serve` fixture fails a test that leaves a file's place taken."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.formats.test_corrections import TALK
from tests.server.clients import HTTP, PATIENCE
from tests.server.running import wait_until
from whisper_trt.formats.writers import FORMATS

SLOW = json.dumps({"segments": [{"start": 0, "end": 1, "text": "a " * 2_000_000}]}).encode()  # A minute's work.


def post(server, content):
    return HTTP.post(f"{server.url}/v1/subtitles", content=content)


def writer():
    def writers():
        return [
            each for each in psutil.Process().children() if "whisper_trt.server.http.subtitle_writer" in each.cmdline()
        ]

    wait_until(writers)
    return writers()[0]


def test_segments_in_any_order_and_saved_as_on_windows(server):
    segments = [{"start": 1, "end": 2, "text": "general"}, {"start": 0, "end": 1, "text": "hello there"}]
    body = json.dumps({"segments": segments}, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert post(server, body).text == "1\n00:00:00,000 --> 00:00:02,000\nhello there general\n\n"


@pytest.mark.parametrize("format", FORMATS)
def test_our_json_gives_the_first_output_in_the_layout_asked_for(server, format):
    query = {"format": format, "max_line_width": 12, "max_line_count": 1}
    response = HTTP.post(f"{server.url}/v1/subtitles", params=query, content=TALK.render("json"))
    assert response.text == TALK.render(format, max_line_width=12, max_line_count=1)


def test_a_layout_out_of_range_is_refused(server):
    response = HTTP.post(f"{server.url}/v1/subtitles?max_line_count=0", json={"segments": []})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "max_line_count")


def test_edited_text_wins_and_keeps_the_times_of_its_words(server):
    words = [{"start": 2, "end": 3, "word": " Hello"}, {"start": 3, "end": 4, "word": " Jon."}]
    body = {"segments": [{"start": 0, "end": 9, "text": "Hello, John.", "words": words}]}
    response = post(server, json.dumps(body))
    assert response.text == "1\n00:00:02,000 --> 00:00:04,000\nHello, John.\n\n"
    assert "X-Transcription-Warnings" not in response.headers
    assert "Jean" in post(server, json.dumps(body | {"text": "Hello, Jean."})).headers["X-Transcription-Warnings"]


def test_with_no_duration_the_last_cue_has_room(server):
    body = json.dumps({"segments": [{"start": 0, "end": 0.2, "text": "No.", "id": 0}], "warnings": None})
    assert post(server, body).text == "1\n00:00:00,000 --> 00:00:01,000\nNo.\n\n"
    assert HTTP.post(f"{server.url}/v1/subtitles?format=json", content=body).json()["duration"] == 0.2


def test_only_its_size_limits_a_body(server):
    segments = [{"start": 2 * index, "end": 2 * index + 1, "text": "Yes."} for index in range(40_000)]
    assert post(server, json.dumps({"segments": segments})).text.count("\nYes.\n") == 40_000
    assert post(server, SLOW * 9).status_code == 413


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"\xff", "UTF-8"), (b"[" * 2**20, "not valid JSON"), (b"", "valid JSON")],
    ids=["bytes", "deep", "empty"],
)
def test_what_is_not_json_is_refused(server, body, cause):
    response = post(server, body)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_a_client_that_leaves_has_its_work_stopped(server):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(
            b"POST /v1/subtitles HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(SLOW) + SLOW
        )
        (child := writer()).suspend()
    wait_until(lambda: not child.is_running() and not server.service.files.in_use)


@pytest.mark.parametrize("code", ["shutting_down", "reader_stopped"])
def test_a_shutdown_or_a_killed_writer_is_told_of(server, code):
    with ThreadPoolExecutor() as threads:
        response = threads.submit(post, server, SLOW)
        (child := writer()).suspend()
        server.service.drain(0) if code == "shutting_down" else child.kill()
        assert (response.result().status_code, response.result().json()["error"]["code"]) == (503, code)
    assert not child.is_running()


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("vtt", ["<v Ann &lt;b&gt; &amp; *Bo*>Hello.", "<v SPEAKER_01>Yes."]),
        ("srt", ["Ann <\u2060b> & *Bo*: Hello.", "SPEAKER_01: Yes."]),
        ("md", [r"**00:00:00 Ann \<b> & \*Bo\*:** Hello.", "**00:00:02 SPEAKER_01:** Yes."]),
    ],
)
def test_a_speakers_name_stays_text(server, format, expected):
    named = {"start": 0, "end": 1, "text": "Hello.", "speaker": "Ann <b>\n\n& *Bo*"}
    segments = [named, {"start": 2, "end": 3, "text": "Yes.", "channel": 1}]
    written = HTTP.post(f"{server.url}/v1/subtitles?format={format}", json={"segments": segments}).text
    assert [line for line in written.splitlines() if line.endswith(".")] == expected


def test_a_name_may_be_longer_than_a_line_but_has_a_limit(server):
    def named(name):
        return post(server, json.dumps({"segments": [{"start": 0, "end": 1, "text": "Yes, I do.", "speaker": name}]}))

    assert named("n" * 100).text.split()[4:] == ["n" * 100 + ":", "Yes,", "I", "do."]
    assert [named(name).json()["error"]["param"] for name in ("n" * 101, 1)] == ["speaker"] * 2
