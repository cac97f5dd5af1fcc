"""WhisperLive's protocol on the wire, with the rules that its clients rely on."""

import itertools
import json
import re

import numpy as np
import pytest

from tests.scripted import say, speech
from tests.server.clients import connected, raw, resampled, sentences, streaming
from tests.support import sample, silence, wer


def test_real_speech_is_transcribed(serve, tiny_model):
    audio, text = sample("weather")
    with streaming(serve(tiny_model), language=None) as stream:
        stream.send(audio)
        assert wer(text, stream.finish()) == 0
    assert stream.messages[0]["backends"] == {"encoder": "torch", "decoder": "torch"}
    assert stream.messages[1]["language"] == "en"


def test_the_messages_keep_the_rules_of_every_client(server):
    audio, text = sentences(4)
    extension = {"uid": "x-1", "language": None, "task": "transcribe", "model": "large-v2", "use_vad": False}
    with connected(server, "/ws") as stream:
        stream.websocket.send(json.dumps(extension))
        stream.send(audio[:24000])  # Before Ready, as the Firefox extension does.
        stream.receive_until(lambda: stream.segments)
        stream.send(audio[24000:])
        assert stream.finish() == text

    ready, language, *updates = stream.messages
    assert (ready["uid"], ready["message"], ready["backend"]) == ("x-1", "SERVER_READY", "faster_whisper")
    assert language == {"uid": "x-1", "language": "en", "language_prob": 0.99}
    partial, kept = None, {}
    for update in updates:
        assert update.keys() == {"uid", "segments"} and update["uid"] == "x-1"
        *earlier, last = update["segments"]
        assert all(segment["completed"] is True for segment in earlier)
        assert all(float(a["end"]) <= float(b["start"]) for a, b in itertools.pairwise(update["segments"]))
        if last["completed"] is False:
            partial = last
        else:
            assert last["text"] == partial["text"]
        for segment in update["segments"]:
            assert re.fullmatch(r"\d+\.\d{3} \d+\.\d{3}", segment["start"] + " " + segment["end"])
            assert segment["text"].startswith(" ")
            assert not segment["completed"] or kept.setdefault(segment["start"], segment) == segment


@pytest.mark.parametrize("marker", [b"END_OF_AUDIO", "END_OF_AUDIO"])
def test_either_end_marker_completes_the_last_words(server, marker):
    with streaming(server, max_clients=4, hotwords=None, vad_parameters=None) as stream:
        stream.send(say("apple bread"))
        assert stream.finish(marker) == "apple bread"
    assert not any("language" in message for message in stream.messages)


def test_the_last_words_are_completed_when_the_client_goes_quiet(server):
    with streaming(server, flush_after_seconds=0.5) as stream:
        stream.send(say("apple bread chair"))
        stream.receive_until(lambda: stream.completed)
        assert stream.text == "apple bread chair"


def test_silence_gives_no_message(server):
    with streaming(server) as stream:
        stream.send(silence(3))
        stream.finish()
    assert len(stream.messages) == 1


def test_three_minutes_at_full_speed_lose_nothing(serve, model):
    audio, text = sentences(53)
    assert len(audio) > 180 * 16000
    model.engine.delay = 0.05
    with streaming(serve(max_buffer_seconds=40)) as stream:
        stream.send(audio)
        assert stream.finish() == text
    assert float(stream.completed[-1]["end"]) == pytest.approx(len(audio) / 16000 - 1, abs=0.3)


@pytest.mark.parametrize(
    ("audio_format", "subtype", "rate"),
    [("int16", "PCM_16", 44100), ("uint8", "PCM_U8", 16000), ("mulaw", "ULAW", 8000), ("alaw", "ALAW", 8000)],
)
def test_other_formats_in_frames_that_split_samples(server, audio_format, subtype, rate):
    audio, text = speech(5)
    with streaming(server, audio_format=audio_format, sample_rate=rate) as stream:
        stream.send(raw(audio, subtype, rate), frame_bytes=1001)
        assert stream.finish() == text


def test_stereo(server):
    audio, text = speech(5)
    with streaming(server, sample_rate=48000, channels=2) as stream:
        stream.send(np.repeat(resampled(audio, 48000), 2))
        assert stream.finish() == text


def test_raw_pcm_input_makes_int16_the_default(serve):
    with streaming(serve(raw_pcm_input=True)) as stream:
        stream.send(raw(say("apple bread")))
        assert stream.finish() == "apple bread"


def test_options_reach_the_decoder(serve, accepted):
    server = serve(beam_size=2)
    handshake = {"language": "German", "task": "translate", "hotwords": "Zork", "initial_prompt": "Hallo."}
    for extra, beam_size in (({}, 2), ({"beam_size": 3}, 3)):
        with streaming(server, **handshake, **extra, no_speech_thresh=0.3, vad_parameters={"threshold": 0.2}) as stream:
            stream.send(say("apple"))
            stream.finish()
        options = accepted[-1]
        assert (options.language, options.task, options.beam_size) == ("de", "translate", beam_size)
        assert (options.hotwords, options.initial_prompt) == ("Zork", "Hallo.")
        assert (options.no_speech_threshold, options.vad_threshold) == (0.3, 0.2)


@pytest.mark.parametrize(("threshold", "text"), [(0.5, ""), (0, "apple bread")])
def test_a_threshold_of_zero_takes_all_sound_for_speech(server, model, threshold, text):
    detect = model.vad.detect
    model.vad.detect = lambda chunks: [0.4 * probabilities for probabilities in detect(chunks)]
    with streaming(server, vad_parameters={"threshold": threshold}) as stream:
        stream.send(say("apple bread"))
        assert stream.finish() == text


def test_word_times(server):
    with streaming(server, word_timestamps=True) as stream:
        stream.send(np.concatenate([silence(2), say("apple bread")]))
        stream.finish()
    words = stream.completed[0]["words"]
    assert [word["word"] for word in words] == [" apple", " bread"]
    assert [float(word["start"]) for word in words] == pytest.approx([2, 2.3], abs=0.1)
    assert all(isinstance(word["end"], str) and 0 < word["probability"] <= 1 for word in words)


@pytest.mark.parametrize(("count", "longest"), [(0, 1), (2, 2)])
def test_send_last_n_segments(server, count, longest):
    audio, text = sentences(5)
    with streaming(server, send_last_n_segments=count) as stream:
        stream.send(audio)
        assert stream.finish() == text
    assert max(sum(s["completed"] for s in message["segments"]) for message in stream.messages[1:]) == longest


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ({"enable_diarization": True}, "diarization"),
        ({"known_speakers": [{"name": "A", "audio_base64": ""}]}, "diarization"),
        ({"enable_translation": True}, "translate"),
        ({"clip_audio": True}, "clip_audio"),
        ({"same_output_threshold": 3}, "same_output_threshold"),
        ({"vad_parameters": {"speech_pad_ms": 10}}, "vad_parameters"),
        ({"send_last_n_segments": 5000}, "send_last_n_segments"),
    ],
)
def test_an_option_that_is_lacking_gets_a_warning(server, option, named):
    with streaming(server, **option) as stream:
        assert stream.messages[0]["status"] == "WARNING" and named in stream.messages[0]["message"]
        assert stream.receive()["message"] == "SERVER_READY"
