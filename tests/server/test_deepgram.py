"""`/v1/listen` through Deepgram's SDK."""

import hashlib
import io
import json
from contextlib import contextmanager

import av
import numpy as np
import psutil
import pytest
from deepgram import DeepgramClient, DeepgramClientEnvironment
from deepgram.core.api_error import ApiError
from deepgram.listen.v1.types import ListenV1Finalize
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.datastructures import QueryParams
from websockets.exceptions import InvalidStatus

from tests.audio.media import streamable, wav_bytes
from tests.scripted import say, speech
from tests.server.clients import HTTP, connected, encoded, healthy_stream, raw, resampled, sentences
from tests.server.running import wait_until
from tests.support import sample, sample_path, silence, wer
from whisper_trt import Segment
from whisper_trt.errors import DecodingError
from whisper_trt.server.deepgram.bodies import alternative
from whisper_trt.server.deepgram.query import read_query
from whisper_trt.server.settings import ServerSettings

RAW = {"encoding": "linear16", "sample_rate": 16000}
RAW_PATH = "/v1/listen?encoding=linear16&sample_rate=16000"


def sdk(server, key="unused"):
    places = DeepgramClientEnvironment(
        base=server.url, production=server.ws_url, agent=server.ws_url, agent_rest=server.url
    )
    return DeepgramClient(api_key=key, environment=places, telemetry_opt_out=True).listen.v1


@contextmanager
def listening(server, **options):
    with sdk(server).connect(model="nova-3", **options) as connection:
        yield connection


def send(connection, data, size=3201):
    for start in range(0, len(data), size):
        connection.send_media(data[start : start + size])


def until(connection, condition):
    """Each message must be whole by the SDK's own types, which it does not check by itself."""
    messages = []
    for message in connection:
        messages.append(type(message).model_validate(message.dict()))
        if condition(message):
            break
    return messages


def finish(connection):
    connection.send_close_stream()
    return until(connection, lambda _: False)


def finals(messages):
    return [each for each in messages if each.type == "Results" and each.is_final]


def text_of(messages):
    return " ".join(filter(None, (each.channel.alternatives[0].transcript for each in finals(messages))))


def test_a_turn_has_interim_results_then_its_final_and_its_end(server):
    audio, text = speech(8)
    data = raw(np.concatenate([silence(1), audio, silence(2)]))
    with listening(server, **RAW, interim_results="true", vad_events="true", utterance_end_ms=1000, tag="a") as live:
        send(live, data[:80_000])
        started, interim = until(live, lambda message: message.type == "Results")
        send(live, data[80_000:])
        *_, final, end = until(live, lambda message: message.type == "UtteranceEnd")
        (summary,) = finish(live)
    assert started.type == "SpeechStarted" and started.timestamp == pytest.approx(1, abs=0.1)
    assert not interim.is_final and text.startswith(interim.channel.alternatives[0].transcript.split()[0])
    guess, best = interim.channel.alternatives[0], final.channel.alternatives[0]
    assert [word.word for word in guess.words] == guess.transcript.split()
    edges = [time for word in guess.words for time in (word.start, word.end)]
    assert edges == sorted(edges) and edges[0] == pytest.approx(1, abs=0.3)
    assert edges[-1] == pytest.approx(interim.start + interim.duration)
    assert (final.is_final, final.speech_final, final.from_finalize, best.transcript) == (True, True, False, text)
    assert [word.word for word in best.words] == text.split() and best.languages == ["en"]
    assert [word.start for word in best.words] == pytest.approx(1 + 0.3 * np.arange(8), abs=0.06)
    assert [best.confidence, best.words[0].confidence] == pytest.approx([np.exp(-0.1)] * 2, abs=1e-3)
    assert end.last_word_end == best.words[-1].end
    assert (summary.duration, summary.sha256, summary.tags) == (5.4, hashlib.sha256(data).hexdigest(), ["a"])
    assert summary.request_id == final.metadata.request_id


def test_finalize_is_always_answered_once_and_the_stream_goes_on(server):
    with listening(server, **RAW) as live:
        for text in ("apple bread", "", "chair", ""):
            send(live, raw(say(text)) if text else b"")
            live.send_keep_alive()
            live.send_finalize()
            assert text_of(until(live, lambda message: message.from_finalize)) == text
        assert [message.type for message in finish(live)] == ["Metadata"]


def test_an_empty_result_lists_no_languages(server):
    with connected(server, RAW_PATH + "&language=multi") as stream:
        stream.websocket.send('{"type": "Finalize"}')
        assert stream.receive()["channel"]["alternatives"] == [{"transcript": "", "confidence": 0, "words": []}]


def test_finalize_with_a_channel_leaves_the_other_speaking(server):
    audio = np.stack([say("apple bread"), say("chair apple")], axis=1)
    with listening(server, **RAW, channels=2, multichannel="true", diarize_model="latest") as live:
        send(live, encoded(audio, "RAW"))
        live.send_finalize(ListenV1Finalize(type="Finalize", channel=1))
        first = until(live, lambda message: message.from_finalize)
        send(live, encoded(np.stack([say("chair"), 0 * say("chair")], axis=1), "RAW"))
        rest = finals(finish(live))
    assert [(each.channel_index[0], text_of([each])) for each in first] == [(1, "chair apple")]
    assert [(text_of([each]), each.from_finalize) for each in rest] == [("apple bread chair", False)]
    assert first[0].channel.alternatives[0].words[0].speaker == 1


@pytest.mark.parametrize("channel", [2, -1, "0", True])
def test_finalize_with_a_channel_that_is_not_there(server, channel):
    with connected(server, RAW_PATH + "&channels=2&multichannel=true") as stream:
        stream.websocket.send(json.dumps({"type": "Finalize", "channel": channel}))
        assert stream.until_closed() == 1008
    assert "channel must be a whole number from 0 to 1" in stream.messages[-1]["description"]


def test_what_clients_send_by_default_is_taken_and_each_answer_has_its_id(server):
    options = "&profanity_filter=true&redact_usage=true"
    with connected(server, RAW_PATH.replace("?", "/?") + options) as stream:
        stream.websocket.send('{"type": "CloseStream"}')
        live = stream.websocket.response, stream.receive()
    response = HTTP.post(server.url + RAW_PATH + options, content=raw(say("apple")))
    for answer, summary in (live, (response, response.json()["metadata"])):
        assert answer.headers["dg-request-id"] == summary["request_id"]
        assert [each["parameter"] for each in summary["warnings"]] == ["profanity_filter"]
    refused = HTTP.post(f"{server.url}/v1/listen?redact=ssn")
    assert refused.headers["dg-request-id"] == refused.json()["request_id"]


@pytest.mark.parametrize("path", ["/v1/speak", "/v1/agent/converse/"])
def test_deepgrams_other_apis_are_refused_at_the_upgrade(server, path):
    with pytest.raises(InvalidStatus, match="404") as refused, connected(server, path):
        pass
    assert "/v1/listen and /v2/listen" in refused.value.response.headers["dg-error"]


def test_any_mix_of_speech_pauses_and_finalize_keeps_every_word_in_order(server):
    @settings(deadline=None, max_examples=20, derandomize=True)
    @given(st.lists(st.sampled_from([0.1, 0.4, 1.5, 1, 5, 110, "Finalize"]), max_size=8))
    def check(steps):
        said = []
        with listening(server, **RAW, interim_results="true", utterance_end_ms=1000) as live:
            for seed, step in enumerate(steps):
                if step == "Finalize":
                    live.send_finalize()
                    continue
                audio, text = speech(step, seed) if isinstance(step, int) else (silence(step), "")
                send(live, raw(np.concatenate([audio, silence(0.1)])), 64_000)
                said += text.split()
            results = finals(finish(live))
        assert text_of(results).split() == said
        assert sum(each.from_finalize for each in results) == steps.count("Finalize")
        ends = [each.start + each.duration for each in results]
        assert [each.start for each in results] == pytest.approx([0, *ends][:-1])

    check()


@pytest.mark.parametrize(("endpointing", "count", "ends"), [(25, 2, True), (1500, 1, True), ("false", 2, False)])
def test_endpointing(server, endpointing, count, ends):
    with listening(server, **RAW, endpointing=endpointing) as live:
        send(live, raw(sentences(2)[0]))
        messages = finish(live)
    assert [each.speech_final for each in finals(messages)] == [ends] * count
    assert hasattr(messages[-1], "warnings") == (endpointing == 25)


@pytest.mark.parametrize(
    ("encoding", "subtype", "rate"),
    [("linear16", "PCM_16", 48000), ("linear32", "FLOAT", 16000), ("mulaw", "ULAW", 8000), ("alaw", "ALAW", 8000)],
)
def test_raw_encodings_live_and_as_a_file(server, encoding, subtype, rate):
    audio, text = sentences(2)
    with listening(server, encoding=encoding, sample_rate=rate) as live:
        send(live, raw(audio, subtype, rate))
        assert text_of(finish(live)) == text
    body = HTTP.post(
        f"{server.url}/v1/listen?encoding={encoding}&sample_rate={rate}", content=raw(audio, subtype, rate)
    ).json()
    assert (
        body["results"]["channels"][0]["alternatives"][0]["transcript"] == text and "warnings" not in body["metadata"]
    )


@pytest.mark.parametrize("container", ["webm", "ogg", "wav", "flac", "mp3", "adts", "mp4"])
def test_a_container_gives_its_text_before_it_ends(server, container):
    audio, text = speech(5)
    hiss = np.random.default_rng(0).normal(0, 0.003, 4 * 16000).astype(np.float32)
    data = streamable(np.concatenate([audio, hiss]), container)
    with listening(server) as live:
        send(live, data[: len(data) * 3 // 4])
        assert text_of(until(live, lambda message: message.speech_final)) == text
        send(live, data[len(data) * 3 // 4 :])
        assert finish(live)[-1].duration == pytest.approx(5.5, abs=0.15)


@pytest.mark.parametrize("whole_file", [wav_bytes, lambda audio: streamable(audio, "flac")], ids=["wav", "flac"])
def test_a_whole_file_in_each_frame(server, whole_file):
    audio, text = sentences(3)
    with listening(server) as live:
        for piece in np.array_split(audio, 12):
            live.send_media(whole_file(piece))
        messages = finish(live)
    assert text_of(messages) == text and not hasattr(messages[-1], "warnings")


def test_damage_in_a_container_is_told_with_the_next_result_and_at_the_end_and_logged(server, caplog):
    data = streamable(sentences(3)[0], "ogg")
    with listening(server) as live:
        send(live, data[: len(data) // 3] + data[len(data) // 2 :])
        messages = finish(live)
    told = [warning for each in finals(messages) for warning in getattr(each.metadata, "warnings", ())]
    assert told == messages[-1].warnings and "its audio is missing from" in told[-1]["message"]
    assert f"request_id={messages[-1].request_id} {told[-1]['message']}" in caplog.text


def test_a_hole_in_fragmented_mp4_ends_the_stream_without_waiting_for_the_client(server):
    data = streamable(sentences(3)[0], "mp4")
    with connected(server, "/v1/listen") as stream:
        stream.websocket.send(data[: len(data) // 3] + data[len(data) // 2 + 1 :])
        assert stream.until_closed() == 1008
    assert "damaged after" in stream.messages[-1]["description"]


def test_a_stereo_container_with_multichannel_and_no_channels_has_a_warning(server):
    audio, text = sentences(1)
    with listening(server, multichannel="true") as live:
        send(live, streamable(np.stack([audio, audio], axis=1) / 2, "wav"))
        messages = finish(live)
    (warning,) = messages[-1].warnings
    assert text_of(messages) == text and "give channels=2" in warning["message"]


def test_bare_opus_packets(server):
    audio, text = sentences(1)
    with av.open(io.BytesIO(streamable(audio, "ogg"))) as container, listening(server, encoding="opus") as live:
        for packet in filter(lambda packet: packet.size, container.demux()):
            live.send_media(bytes(packet))
        assert text_of(finish(live)) == text


def test_headerless_audio_with_no_encoding_is_told_what_to_give(server):
    with connected(server, "/v1/listen") as stream:
        stream.send(b"not audio" * 1000)
        stream.websocket.send('{"type": "CloseStream"}')
        assert stream.until_closed() == 1008
    assert "give encoding and sample_rate" in stream.messages[-1]["description"]


def test_a_killed_decoder_ends_only_its_stream_and_after_its_text(server):
    audio, text = sentences(1)
    with healthy_stream(server), connected(server, "/v1/listen") as stream:
        stream.send(streamable(audio, "wav"))
        stream.receive()
        (child,) = (
            each for each in psutil.Process().children() if "whisper_trt.audio.files.live_reader" in each.cmdline()
        )
        child.kill()
        stream.send(bytes(16000))
        assert stream.until_closed() == 1008
    assert stream.messages[0]["channel"]["alternatives"][0]["transcript"] == text
    assert "crashed" in stream.messages[-1]["description"]
    wait_until(lambda: not child.is_running())


def test_a_bad_message_ends_the_stream_after_its_text(server):
    with connected(server, RAW_PATH) as stream:
        stream.send(raw(say("apple")))
        stream.websocket.send('{"type": "Flush"}')
        assert stream.until_closed() == 1008
    assert [message["type"] for message in stream.messages] == ["Results", "Metadata", "Error"]


def test_a_failed_window_is_reported(server, model):
    model.engine.refuse = lambda request: DecodingError("Scripted.")
    with listening(server, **RAW) as live:
        send(live, raw(say("apple")))
        assert "could not be transcribed" in finish(live)[0].description


def test_a_file_with_utterances_paragraphs_and_key_terms(server, accepted):
    audio, text = sentences(3)
    answer = sdk(server).media.transcribe_file(
        request=encoded(resampled(audio, 44100), rate=44100),
        model="nova-3",
        smart_format=True,
        utterances=True,
        detect_language=True,
        keyterm=["Zyx", "Qwv"],
        filler_words=True,
    )
    (channel,) = type(answer).model_validate(answer.dict()).results.channels
    best = channel.alternatives[0]
    assert (best.transcript, channel.detected_language) == (text, "en")
    assert [word.punctuated_word for word in best.words] == text.split()
    assert [len(each.words) for each in answer.results.utterances] == [8, 8, 8]
    assert best.paragraphs.transcript.strip() == text and best.paragraphs.paragraphs[0].num_words == 24
    assert (
        answer.metadata.duration == pytest.approx(10.2) and answer.metadata.warnings[0]["parameter"] == "filler_words"
    )
    assert [term.text for term in accepted[-1].terms] == ["Zyx", "Qwv"]


def test_real_speech_live_and_as_a_file(serve, tiny_model):
    server, (_, text) = serve(tiny_model), sample("weather")
    answer = sdk(server).media.transcribe_file(request=sample_path("weather").read_bytes(), punctuate=True)
    assert wer(text, answer.results.channels[0].alternatives[0].transcript) == 0
    with listening(server, language="en-US") as live:
        send(live, sample_path("weather").read_bytes())
        heard = text_of(finish(live))
    assert wer(text, heard) == 0 and heard.islower() and "." not in heard


@pytest.mark.parametrize(
    ("written", "bare"), [(' "Don\'t," he said: $3.50, 5%.', "don't he said $3.50 5%"), ("你好，世界。", "你好世界")]
)
def test_without_punctuate_only_marks_and_capitals_go(written, bare):
    assert alternative([Segment(0, 1, written)], read_query(QueryParams(), ServerSettings()))["transcript"] == bare


@pytest.mark.parametrize(
    "option",
    "redact=ssn diarize_model=latest callback=x replace=:b search=a summarize=v2 new_option=1 keywords=a:-2 "  # noqa: SIM905
    "encoding=g729 encoding=linear16 endpointing=soon punctuate=yes language=xx alternatives=3".split(),
)
def test_what_cannot_be_done_is_refused_by_name(server, option):
    response = HTTP.post(f"{server.url}/v1/listen?{option}", content=encoded(say("apple")))
    assert response.status_code == 400 and option.split("=")[0] in response.json()["err_msg"]
    with pytest.raises(InvalidStatus) as refused, connected(server, f"/v1/listen?{option}"):
        pass
    assert (
        refused.value.response.status_code == 400 and option.split("=")[0] in refused.value.response.headers["dg-error"]
    )


def test_a_url_and_a_file_that_is_not_audio_are_refused(server):
    with pytest.raises(ApiError, match="does not fetch URLs"):
        sdk(server).media.transcribe_url(url=f"{server.url}/health")
    with pytest.raises(ApiError, match="INVALID_AUDIO"):
        sdk(server).media.transcribe_file(request=b"not audio")


def test_the_key_and_a_full_server(serve):
    server, audio = serve(api_key="secret", max_clients=1), encoded(say("apple"))
    assert sdk(server, "secret").media.transcribe_file(request=audio).results.channels[0].alternatives[0].words
    with pytest.raises(ApiError, match="INVALID_API_KEY"):
        sdk(server, "wrong").media.transcribe_file(request=audio)
    with connected(server, RAW_PATH, subprotocols=["token", "secret"]) as browser:
        assert browser.websocket.subprotocol == "token"
        with pytest.raises(InvalidStatus, match="503"), connected(server, RAW_PATH + "&token=secret"):
            pass
