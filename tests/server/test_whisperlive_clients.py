"""The clients of the whisper-live package, as it ships them."""

import importlib
import sys
from unittest import mock

import pytest

from tests.scripted import say, scripted_model
from tests.server.clients import encoded, raw, sentences, streaming
from tests.server.running import running, wait_until
from tests.server.test_speakers import AUDIO, LABELLED, labelled
from tests.support import silence
from whisper_trt.results import Segment
from whisper_trt.server.whisperlive.messages import MessageWriter
from whisper_trt.transcription.events import Partial, Reason, Text, TurnEnded, TurnSettled


@pytest.fixture
def whisper_live(monkeypatch, tmp_path):
    pytest.importorskip("whisper_live", reason="needs `pip install --no-deps whisper-live==0.10.0`")
    # The client imports PyAudio, which needs a compiler to install, and uses it only for microphones and speakers.
    monkeypatch.setitem(sys.modules, "pyaudio", mock.Mock())
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("whisper_live.client")


def cues(path):
    return [block.splitlines()[1:] for block in path.read_text().strip().split("\n\n")]


def test_the_file_client_writes_the_whole_srt(whisper_live, server, tmp_path):
    audio, text = sentences(2, words=3)
    (tmp_path / "speech.wav").write_bytes(encoded(audio[:-16000]))  # It ends in speech, with no pause to close it.
    client = whisper_live.TranscriptionClient("127.0.0.1", server.port, mute_audio_playback=True)
    # In place of its 15 s of busy waiting. The end marker comes after this, so it is not what completes the text.
    client.client.wait_before_disconnect = lambda: wait_until(lambda: len(client.client.transcript) == 2)

    assert client(str(tmp_path / "speech.wav")) == text
    first, second = cues(tmp_path / "output.srt")
    assert (first[1] + second[1]).strip() == text
    assert first[0].startswith("00:00:00,0") and second[0].startswith(("00:00:01,8", "00:00:01,9"))
    assert client.client.language == "en"


def test_the_streaming_client_commits_each_segment_once(whisper_live, server):
    audio, text = sentences(12, words=3)
    partials, commits = [], []
    with whisper_live.StreamingTranscriptionClient(
        "127.0.0.1",
        server.port,
        on_partial_transcript=lambda text, _: partials.append(text),
        on_committed_transcript=lambda text, _: commits.append(text),
    ) as client:
        client.send(raw(audio[:-16000]))
    assert " ".join(commits) == text
    assert partials[-1] == commits[-1]


def test_the_client_gets_speakers_with_its_own_keys(whisper_live):
    with scripted_model(speakers=True) as model, running(model) as server:
        client = whisper_live.Client("127.0.0.1", server.port, enable_diarization=True, log_transcription=False)
        wait_until(lambda: client.recording)
        client.send_packet_to_server(AUDIO.tobytes())
        client.send_packet_to_server(b"END_OF_AUDIO")
        wait_until(lambda: not client.recording)
    assert labelled(client.transcript) == LABELLED


def test_the_streaming_client_learns_that_the_server_is_full(whisper_live, serve, capsys):
    server = serve(max_clients=1)
    with streaming(server):
        closed = []
        whisper_live.StreamingTranscriptionClient("127.0.0.1", server.port, on_close=lambda: closed.append(True))
        wait_until(lambda: closed)
    assert "Server is full. Estimated wait time 0 minutes." in capsys.readouterr().out


def test_the_client_shows_an_error(whisper_live, server, capsys):
    with pytest.raises(RuntimeError):
        whisper_live.StreamingTranscriptionClient("127.0.0.1", server.port, lang="xx").connect()
    assert "Unknown language 'xx'" in capsys.readouterr().out


def test_a_withdrawn_partial_stays_out_of_the_srt(whisper_live, server, model, tmp_path):
    client = whisper_live.Client("127.0.0.1", server.port, lang="en", log_transcription=False)
    wait_until(lambda: client.recording)
    client.send_packet_to_server(say("apple bread").tobytes() + silence(1).tobytes())
    wait_until(lambda: client.transcript)
    client.send_packet_to_server(say("chair dance").tobytes())
    wait_until(lambda: "chair" in client.last_segment["text"])
    with mock.patch("tests.scripted.hear", return_value=[]):
        client.send_packet_to_server(b"END_OF_AUDIO")
        wait_until(lambda: not client.recording)
    client.write_srt_file(tmp_path / "output.srt")
    assert [cue[1] for cue in cues(tmp_path / "output.srt")] == [" apple bread"]


def test_a_repeat_with_no_leading_space_is_kept(whisper_live, server, tmp_path):
    client = whisper_live.Client("127.0.0.1", server.port, log_transcription=False)
    wait_until(lambda: client.recording)
    captions = MessageWriter(client.uid, 10)
    texts = [Text(Segment(n, n + 1, "好")) for n in range(3)]
    for event in [*texts, Partial(Segment(3, 4, "嗯")), TurnSettled(TurnEnded(Reason.PAUSE, 4))]:
        for message in captions.messages(event):
            client.on_message(None, message)
    client.send_packet_to_server(b"END_OF_AUDIO")
    wait_until(lambda: not client.recording)
    client.write_srt_file(tmp_path / "output.srt")
    assert [cue[1].strip() for cue in cues(tmp_path / "output.srt")] == ["好"] * 3
