"""Channels that are transcribed apart, as files and live, in each protocol and client."""

import json

import numpy as np
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.audio.media import streamable
from tests.audio.test_tracks import with_tracks
from tests.clients.support import unreliable_network
from tests.scripted import speech
from tests.server.clients import HTTP, encoded, resampled, streaming, upload
from tests.server.test_deepgram import finals, finish, listening, sdk, send
from tests.support import needs_speech, recordings, silence
from whisper_trt import Client
from whisper_trt.audio.files.decoding import read_chunks
from whisper_trt.cli import main


def conversation(*turns, channels=2):
    """Each turn is its channel, its start and its count of words. Gives [samples, channels], and each turn's text."""
    audio, texts = np.stack([silence(max(start + 0.3 * count for _, start, count in turns) + 1)] * channels, axis=1), []
    for seed, (channel, start, count) in enumerate(turns):
        spoken, text = speech(count, seed)
        audio[round(16000 * start) :][: len(spoken), channel] = spoken
        texts.append((channel, text))
    return audio, texts


# The second turn is over before the first, and the third interrupts it.
CALL, TURNS = conversation((0, 0.5, 12), (1, 1, 3), (1, 3.5, 6), (0, 6, 4))
WAV = encoded(CALL)


def turns_of(segments):
    return [(each.channel, each.text.strip()) for each in segments if getattr(each, "completed", True)]


def words_by_channel(turns, channels):
    return [[word for own, text in turns if own == channel for word in text.split()] for channel in range(channels)]


def test_a_file_in_each_format(server, tmp_path):
    (tmp_path / "call.wav").write_bytes(WAV)
    flags = ["--split-channels", "--format", "all", "--output-dir", str(tmp_path), "--url", server.url]
    assert main(["transcribe", str(tmp_path / "call.wav"), *flags]) == 0
    written = {path.suffix[1:]: path.read_text() for path in tmp_path.iterdir() if path.suffix != ".wav"}
    labelled = [(f"SPEAKER_0{channel}", text) for channel, text in TURNS]
    assert written["txt"].splitlines() == [f"{speaker}: {text}" for speaker, text in labelled]
    assert [tuple(row.split("\t")[:1:-1]) for row in written["tsv"].splitlines()] == [("speaker", "text"), *labelled]
    document = json.loads(written["json"])
    assert [(each["channel"], each["speaker"]) for each in document["segments"]] == [
        (c, f"SPEAKER_0{c}") for c, _ in TURNS
    ]
    assert document["warnings"] == []
    assert f"<v SPEAKER_01>{TURNS[1][1]}\n" in written["vtt"] and f"\nSPEAKER_01: {TURNS[1][1]}\n" in written["srt"]
    assert max(map(len, written["srt"].splitlines())) <= 42


@pytest.mark.parametrize("call", ["transcribe", "stream"])
def test_any_conversation_keeps_each_channels_words_and_comes_in_time_order(server, tmp_path, call):
    turn = st.tuples(st.integers(0, 2), st.sampled_from([0.7, 3, 70]), st.sampled_from([1, 6, 110]))

    @settings(deadline=None, max_examples=12, derandomize=True)
    @given(st.lists(turn, min_size=1, max_size=6))
    def check(steps):
        ends, turns = [0.0] * 3, []
        for channel, pause, count in steps:
            turns.append((channel, ends[channel] + pause, count))
            ends[channel] += pause + 0.3 * count
        audio, texts = conversation(*turns, channels=3)
        (tmp_path / "a.wav").write_bytes(encoded(audio))
        answer = getattr(Client(server.url), call)(tmp_path / "a.wav", split_channels=True)
        segments = answer.segments if call == "transcribe" else [each for each in answer if each.completed]
        assert words_by_channel(turns_of(segments), 3) == words_by_channel(texts, 3)
        assert [each.start for each in segments] == sorted(each.start for each in segments)

    check()


def test_text_that_waits_for_another_channel_is_shown_meanwhile(server):
    with streaming(server, channels=2, split_channels=True, enable_diarization=True) as stream:
        assert stream.messages[0]["message"] == "SERVER_READY" and server.service.streams.in_use == 2
        stream.send(CALL[: 3 * 16000])
        stream.receive_until(lambda: any(each["text"].strip() == TURNS[1][1] for each in stream.segments))
        assert not stream.completed
        stream.send(CALL[3 * 16000 :])
        stream.receive_until(lambda: len(stream.completed) == 4)
    assert [(each["speaker"], each["text"].strip()) for each in stream.completed] == [
        (f"SPEAKER_0{c}", t) for c, t in TURNS
    ]


def test_each_channel_counts_toward_the_limit(serve):
    server = serve(max_clients=2)
    with streaming(server), streaming(server, channels=2, split_channels=True) as second:
        assert second.messages[0]["status"] == "WAIT"
    with streaming(server, channels=3, split_channels=True) as never:
        assert "3 channels counts as a stream" in never.messages[0]["message"]


def test_telephone_audio_and_arrays_at_another_rate(server):
    narrow = np.stack([resampled(np.ascontiguousarray(channel), 8000) for channel in CALL.T], axis=1)
    with streaming(server, channels=2, split_channels=True, sample_rate=8000, audio_format="mulaw") as stream:
        stream.send(encoded(narrow, "RAW", "ULAW", 8000), 321)
        stream.finish()
    assert [(each["channel"], each["text"].strip()) for each in stream.completed] == TURNS
    assert turns_of(Client(server.url).stream(narrow, sample_rate=8000, split_channels=True)) == TURNS


def test_lost_connections_neither_lose_nor_repeat_either_channels_words(server):
    audio, texts = conversation(*[(index % 2, 0.5 + 1.9 * index, 9) for index in range(12)])
    with unreliable_network(server.port, 2500) as (url, connections):
        segments = [each for each in Client(url).stream(audio, split_channels=True) if each.completed]
    # Where a segment ends depends on how many turns a window holds, and so on timing.
    assert words_by_channel(turns_of(segments), 2) == words_by_channel(texts, 2)
    assert [each.start for each in segments] == sorted(each.start for each in segments)
    assert len(connections) > 2


def test_the_stream_command(server, tmp_path, capsys):
    (tmp_path / "call.wav").write_bytes(WAV)
    flags = ["--split-channels", "--output", str(tmp_path / "a.txt"), "--url", server.url]
    assert main(["stream", str(tmp_path / "call.wav"), *flags]) == 0
    assert (
        capsys.readouterr().out == (tmp_path / "a.txt").read_text() == "".join(f"SPEAKER_0{c}: {t}\n" for c, t in TURNS)
    )


def test_openais_diarized_json(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        asked = {
            "model": "any",
            "file": WAV,
            "response_format": "diarized_json",
            "extra_body": {"split_channels": True},
        }
        whole = client.audio.transcriptions.create(**asked)
        events = [
            each for each in client.audio.transcriptions.create(**asked, stream=True) if each.type.endswith("segment")
        ]
    for segments in (type(whole).model_validate(whole.to_dict()).segments, events):
        assert [(each.speaker, each.text.strip()) for each in segments] == [("AB"[c], t) for c, t in TURNS]


def test_deepgrams_multichannel_for_a_file(server):
    answer = sdk(server).media.transcribe_file(request=WAV, multichannel=True, diarize=True, utterances=True)
    assert [each.alternatives[0].transcript.split() for each in answer.results.channels] == words_by_channel(TURNS, 2)
    assert [(each.speaker, each.transcript) for each in answer.results.utterances] == TURNS
    assert HTTP.post(f"{server.url}/v1/listen?diarize=true", content=WAV).status_code == 400


@pytest.mark.parametrize("contained", [False, True])
def test_deepgrams_multichannel_live(server, contained):
    raw = {} if contained else {"encoding": "linear16", "sample_rate": 16000}
    with listening(server, channels=2, multichannel="true", diarize="true", **raw) as live:
        send(live, streamable(CALL, "wav") if contained else encoded(CALL, "RAW"))
        live.send_finalize()
        results = finals(finish(live))
    words = [(each.channel_index, word) for each in results for word in each.channel.alternatives[0].words]
    assert all(index == [word.speaker, 2] for index, word in words)
    assert words_by_channel([(word.speaker, word.word) for _, word in words], 2) == words_by_channel(TURNS, 2)
    assert sorted(each.channel_index[0] for each in results if each.from_finalize) == [0, 1]


def test_only_different_speech_on_mixed_channels_gets_a_warning(server):
    voice, hiss = CALL[:, 0], np.random.default_rng(0).normal(0, 0.002, len(CALL)).astype(np.float32)
    assert "split channels" in upload(server, WAV).json()["warnings"][0]
    for other in (voice, -voice, 0.3 * np.roll(voice, 40), 0 * voice, hiss):
        assert "warnings" not in upload(server, encoded(np.stack([voice, other], axis=1))).json()


def test_a_mono_file_is_one_channel_and_too_many_are_refused(server):
    mono = upload(server, encoded(CALL[:, 1]), split_channels="true", response_format="verbose_json").json()
    assert [each["channel"] for each in mono["segments"]] == [0, 0]
    assert "10 channels" in upload(server, encoded(np.tile(CALL, 5)), split_channels="true").json()["error"]["message"]


@needs_speech
def test_a_real_call_gives_what_each_channel_gives_alone(tiny):
    path = recordings("calls")[0]["path"]
    split, audio = tiny.transcribe(path, split_channels=True), np.concatenate(list(read_chunks(path, split=True)))
    alone = [tiny.transcribe(np.ascontiguousarray(channel)).text.split() for channel in audio.T]
    assert words_by_channel(turns_of(split.segments), 2) == alone
    assert "split channels" in tiny.transcribe(path).warnings[0]


@pytest.mark.parametrize("call", ["transcribe", "stream"])
def test_tracks_are_speakers_and_a_copy_is_heard_once(server, tmp_path, call):
    left, right = np.ascontiguousarray(CALL.T)
    (tmp_path / "a.mkv").write_bytes(with_tracks(left, right, left))
    (tmp_path / "a.wav").write_bytes(encoded(np.stack([left, left], axis=1)))
    expected = words_by_channel(TURNS, 3)
    for name, words in (("a.mkv", expected), ("a.wav", [expected[0], [], []])):
        answer = getattr(Client(server.url), call)(tmp_path / name, split_channels=True)
        assert words_by_channel(turns_of(answer.segments if call == "transcribe" else answer), 3) == words
        assert call == "stream" or "transcribed once" in answer.warnings[0]
