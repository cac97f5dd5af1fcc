"""Limits and overload."""

import gc
import tempfile

import pytest

from tests.scripted import say
from tests.server.clients import (
    HTTP,
    abort,
    connected,
    encoded,
    healthy_stream,
    sentences,
    status_of,
    streaming,
    upload,
    uploading,
)
from tests.server.running import wait_until
from tests.support import silence
from whisper_trt.transcription.live.session import Session

WAV = encoded(say("apple bread"))


@pytest.fixture
def temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_frame_past_the_limit_is_refused_after_the_words_before_it(serve):
    server = serve(max_frame_mb=0.125)
    with healthy_stream(server), streaming(server) as stream:
        stream.send(say("apple bread").tobytes().ljust(2**17, b"\0"), frame_bytes=2**17)
        stream.websocket.send(bytes(2**17 + 1))
        assert stream.until_closed() == 1009
    assert stream.text == "apple bread"
    assert stream.messages[-1]["message"] == "A frame has 131073 bytes, and the limit is 0.125 MB."


def test_one_frame_may_hold_minutes(server):
    audio, text = sentences(40)
    with streaming(server) as stream:
        stream.websocket.send(audio.tobytes())
        assert stream.finish() == text


def test_a_large_upload_is_refused_from_its_header(serve):
    with uploading(serve(max_upload_mb=1), WAV, share=0, length=2**20 + 1) as connection:
        assert status_of(connection) == 413


def test_a_large_upload_that_states_no_length_is_refused_on_the_way(serve):
    def body():
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
        yield from [bytes(2**16)] * 32

    url, headers = serve(max_upload_mb=1).url, {"content-type": "multipart/form-data; boundary=b"}
    reply = HTTP.post(f"{url}/v1/audio/transcriptions", content=body(), headers=headers)
    assert reply.status_code == 413 and "limit of 1 MB" in reply.json()["error"]["message"]


@pytest.mark.parametrize(("container", "subtype"), [("WAV", "PCM_16"), ("FLAC", "PCM_16"), ("MP3", "MPEG_LAYER_III")])
def test_a_long_recording_is_refused_before_any_of_it_is_transcribed(serve, model, container, subtype):
    server, audio = serve(max_file_seconds=100), sentences(31)[0]
    model.engine.running.clear()
    reply = upload(server, encoded(audio, container, subtype))
    assert (reply.status_code, reply.json()["error"]["message"]) == (
        413,
        "audio.wav is longer than the limit of 100 s.",
    )
    assert not model.engine.requests


def test_a_recording_that_states_no_length_is_counted(serve):
    flac = bytearray(encoded(silence(3), "FLAC"))
    flac[22:26] = bytes(4)  # The count of samples, as an encoder that writes to a pipe leaves it.
    assert upload(serve(max_file_seconds=2), bytes(flac)).json()["error"]["code"] == "too_long"
    assert upload(serve(max_file_seconds=3), bytes(flac)).status_code == 200


@pytest.mark.parametrize(("setting", "code"), [("idle_timeout", "idle"), ("max_stream_seconds", "time_limit")])
def test_a_stream_that_runs_out_of_time_gets_its_last_words(serve, setting, code):
    with streaming(serve(**{setting: 1})) as stream:
        stream.send(say("apple bread"), frame_bytes=2**20)
        assert stream.until_closed() == 1000
    assert stream.text == "apple bread"
    assert (stream.messages[-1]["message"], stream.messages[-1]["code"]) == ("DISCONNECT", code)


@pytest.mark.parametrize("setting", ["idle_timeout", "max_stream_seconds"])
@pytest.mark.parametrize("path", ["/v1/listen?encoding=linear16&sample_rate=16000", "/v1/realtime"])
def test_the_sdks_cannot_take_a_stream_that_ran_out_of_time_for_complete(serve, setting, path):
    with connected(serve(**{setting: 0.3}), path) as stream:
        assert stream.until_closed() == 1011


def test_a_stalled_upload_times_out(serve):
    with uploading(serve(idle_timeout=0.3), WAV, share=0.5) as connection:
        assert status_of(connection) == 408


def test_past_capacity_a_stream_is_told_to_wait(serve):
    server = serve(max_clients=1)
    with healthy_stream(server), streaming(server, uid="late") as late:
        assert late.until_closed() == 1013
        assert upload(server, WAV).json()["text"] == "apple bread"
    (reply,) = late.messages
    assert (reply["uid"], reply["status"]) == ("late", "WAIT") and 0 < reply["message"] < 1
    with healthy_stream(server):
        assert HTTP.get(f"{server.url}/health").json()["clients"] == 1


def test_the_default_capacity_is_the_measured_one(serve, model):
    assert HTTP.get(f"{serve(capacity=None).url}/health").json()["max_clients"] == model.stream_capacity


def test_past_capacity_an_upload_is_told_when_to_retry(serve):
    server = serve(max_files=1)
    with uploading(server, WAV, share=0.5), healthy_stream(server):
        wait_until(lambda: server.service.files.in_use)
        reply = upload(server, WAV)
    assert (reply.status_code, reply.headers["retry-after"], reply.json()["error"]["code"]) == (429, "5", "overloaded")
    wait_until(lambda: not server.service.files.in_use)
    assert upload(server, WAV).status_code == 200


def test_clips_that_have_been_read_share_a_batch_and_count_against_the_limit(server, model):
    model.engine.running.clear()
    with uploading(server, WAV) as first, uploading(server, WAV) as second, uploading(server, WAV) as third:
        wait_until(lambda: server.service.files.in_use == 3 and model.engine.windows == 3)
        model.engine.running.set()
        assert [status_of(connection) for connection in (first, second, third)] == [200] * 3


def test_a_stream_that_leaves_has_its_work_cancelled(server, model):
    model.engine.running.clear()
    with streaming(server) as stream:
        stream.send(say("apple bread"))
        stream.websocket.send(b"END_OF_AUDIO")
        wait_until(lambda: model.engine.windows)
        abort(stream.websocket)
        wait_until(lambda: not server.service.streams.in_use and not model.engine.windows)
    assert model.engine.cancelled


def test_a_stream_that_leaves_is_freed_without_waiting_for_the_garbage_collector(server, model):
    def sessions():
        return sum(type(item) is Session for item in gc.get_objects())

    gc.disable()
    try:
        before = sessions()
        with streaming(server) as stream:
            model.engine.running.clear()  # A partial that is cancelled must not keep it either.
            stream.send(say("apple bread"))
            wait_until(lambda: model.engine.windows)
            assert sessions() == before + 1
            abort(stream.websocket)
        wait_until(lambda: sessions() <= before)
    finally:
        gc.enable()


@pytest.mark.parametrize("stream", ["false", "true"])
def test_an_upload_that_leaves_has_its_work_cancelled(server, model, temporary_folder, stream):
    model.engine.running.clear()
    with uploading(server, WAV, stream=stream):
        wait_until(lambda: model.engine.windows)
        assert server.service.upload_bytes.total
        assert not list(temporary_folder.iterdir())  # A file with a name would outlive a killed server.
    wait_until(lambda: not server.service.files.in_use and model.engine.cancelled)
    assert not server.service.upload_bytes.total


def test_a_temporary_folder_that_cannot_be_written_is_named(server, temporary_folder):
    temporary_folder.rmdir()
    temporary_folder.touch()  # One that is only missing would be made again.
    reply = upload(server, WAV)
    assert reply.status_code == 507 and "temporary folder" in reply.json()["error"]["message"]


def test_uploads_share_a_limit_on_disk(serve, model):
    wav = encoded(say("apple bread"))
    server = serve(max_upload_disk_mb=1.5 * len(wav) / 2**20)
    model.engine.running.clear()
    with uploading(server, wav) as first:
        wait_until(lambda: model.engine.windows)
        refused = upload(server, wav)
        assert refused.status_code == 429 and "limit on uploads" in refused.text
        model.engine.running.set()
        assert status_of(first) == 200
    assert upload(server, wav * 2).status_code == 413
    assert upload(server, wav).json()["text"] == "apple bread"
    wait_until(lambda: server.service.upload_bytes.total == 0)
