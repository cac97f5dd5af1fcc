"""Speakers and readers, over real sockets."""

import io
import logging

import pytest
import segno

from tests.scripted import speech
from tests.server.clients import HTTP, abort, metrics, streaming
from tests.server.running import running, wait_until
from tests.server.talks.readers import link_of, reading, utter
from whisper_trt.formats.writers import FORMATS


def test_readers_need_no_key_or_place_and_get_the_speakers_text(serve, caplog):
    caplog.set_level(logging.DEBUG, "whisper_trt")
    server = serve(talks=True, api_key="key", max_clients=1)
    with streaming(server, "/?token=key", share=True) as stream:
        (talk, secret), first = link_of(stream), utter(stream, 1)
        with reading(server, talk) as reader:
            assert reader.until(lambda: reader.text == first).states == ["live"]
            stream.send(speech(8, 2)[0])
            reader.until(lambda: any(each["text"] for each in reader.of("partial")))
            text = stream.finish()
            assert (reader.until().text, reader.events[-1]) == (text, ("state", {"state": "ended", "languages": []}))
    with reading(server, talk) as late:
        assert (late.until().of("final"), late.states) == (reader.of("final"), ["ended"])
    url = f"{server.url}/talks/{talk}"
    assert HTTP.get(url).json()["text"] == text
    assert all(first.split()[0] in HTTP.get(url, params={"format": each}).text for each in FORMATS)
    assert [HTTP.get(url, params=bad).status_code for bad in ({"format": "doc"}, {"language": "de"})] == [400, 400]
    segno.make_qr(f"{url}/read").save(image := io.BytesIO(), kind="svg", scale=8, light="white")
    assert HTTP.get(f"{url}/qr.svg").content == image.getvalue()
    for key in (talk, secret):
        assert HTTP.get(f"{server.url}/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code == 401
    logged = " ".join(str(vars(record)) for record in caplog.records if record.name.startswith(("whisper", "uvicorn")))
    assert "outcome" in logged and talk not in logged and secret not in logged


def test_the_link_outlasts_a_dropped_speaker_and_a_reader_resumes(serve):
    server = serve(talks=True)
    with streaming(server, share=True) as stream, reading(server, (link := link_of(stream))[0]) as before:
        first = utter(stream, 1)
        abort(stream.websocket)
        assert before.until(lambda: "away" in before.states).text == first
    with streaming(server, share=link[1]) as stream, reading(server, link[0], before.last_id) as after:
        assert link_of(stream) == link
        second = utter(stream, 2)
        stream.finish()
        assert after.until().text == second
    assert after.of("final")[0]["start"] >= before.of("final")[-1]["end"]


def test_audio_that_is_sent_again_is_not_read_twice_and_the_older_stream_is_told(serve):
    server = serve(talks=True)
    with streaming(server, share=True) as old:
        (talk, secret), first = link_of(old), utter(old, 1)
        with streaming(server, share=secret, talk_time=0) as new:
            utter(old, 3)
            old.finish()
            utter(new, 1)
            second = utter(new, 2)
    assert [each["code"] for each in old.messages if "code" in each] == ["not_shared"]
    assert HTTP.get(f"{server.url}/talks/{talk}").json()["text"] == f"{first} {second}"


def test_the_link_outlasts_a_restart(model, serve):
    with running(model, talks=True) as server, streaming(server, share=True) as stream:
        (talk, secret), first = link_of(stream), utter(stream, 1)
        with reading(server, talk) as before:
            server.service.drain()
            assert (before.until().text, before.states[-1]) == (first, "away")
    server = serve(talks=True)
    assert HTTP.get(f"{server.url}/talks/{talk}/events").status_code == 404
    with reading(server, talk, before.last_id) as waiting:
        assert waiting.until().states == ["away"]
    with streaming(server, share=secret, talk_time=60) as stream, reading(server, talk, before.last_id) as after:
        second = utter(stream, 2)
        stream.finish()
        assert after.until().text == second and after.of("final")[0]["start"] >= 60
    with reading(server, talk) as newcomer:
        assert (after.of("loss"), [each["end"] for each in newcomer.until().of("loss")]) == ([], [60])
    assert "no longer has the text" in HTTP.get(f"{server.url}/talks/{talk}").json()["warnings"][0]


def test_only_the_speaker_withdraws_and_it_stays_withdrawn(serve):
    server = serve(talks=True)
    with streaming(server, share=True) as stream, reading(server, link_of(stream)[0]) as reader:
        (talk, secret), _ = link_of(stream), utter(stream, 1)
        url = f"{server.url}/talks/{talk}"
        assert HTTP.get(url).json()["text"]
        for key, status in (("x", 403), (talk, 403), (secret, 204)):
            assert HTTP.delete(url, headers={"Authorization": f"Bearer {key}"}).status_code == status
        assert reader.until().states[-1] == "withdrawn"
    with streaming(server, share=secret) as stream, reading(server, talk) as late:
        utter(stream, 2)
        assert stream.messages[1]["code"] == "not_shared"
        assert (late.until().states, late.text) == (["withdrawn"], "")
    assert (HTTP.get(url).status_code, metrics(server)["talk_bytes"]) == (404, 0)


def test_a_talk_whose_speaker_stays_away_ends_and_is_forgotten(serve):
    server = serve(talks=True, keep_talks=0.2)
    with streaming(server, share=True) as stream, reading(server, talk := link_of(stream)[0]) as reader:
        abort(stream.websocket)
        assert reader.until().states[-1] == "ended"
    assert (HTTP.get(f"{server.url}/talks/{talk}").status_code, metrics(server)["talks away"]) == (404, 0)


def test_limits_refuse_and_a_full_talk_tells_both_sides(serve):
    server = serve(talks=True, max_talks=1, max_readers=1, max_talk_mb=0.001)
    with streaming(server, share=True) as stream, reading(server, talk := link_of(stream)[0]) as reader:
        assert HTTP.get(f"{server.url}/talks/{talk}/events").status_code == 429
        with streaming(server, share=True) as refused:
            assert "limit on talks: 1" in refused.messages[0]["reason"]
        assert [metrics(server)[name] for name in ("readers", "talks live")] == [1, 1]
        said = [utter(stream, seed) for seed in range(3)]
        assert stream.finish() == " ".join(said)
        assert "limit of 0.001 MB" in reader.until().of("loss")[0]["message"]
        assert [each["code"] for each in stream.messages if "code" in each] == ["not_shared"]
    wait_until(lambda: metrics(server)["readers"] == 0)


@pytest.mark.parametrize(
    ("talks", "fields", "problem"),
    [
        (False, {"share": True}, "--talks"),
        (True, {"share": "guessable"}, "talk_secret"),
        (True, {"share": 0}, "talk_secret"),
        (True, {"share": True, "talk_time": -1}, "talk_time"),
    ],
)
def test_a_share_that_cannot_be_is_refused(serve, talks, fields, problem):
    with streaming(serve(talks=talks), **fields) as stream:
        assert stream.messages[0]["status"] == "ERROR" and problem in stream.messages[0]["message"]
