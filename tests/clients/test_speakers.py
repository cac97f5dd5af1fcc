"""Labels of voices, from a server to the clients' results and files."""

import json

import numpy as np
import pytest
import soundfile

from tests.clients.support import completed_text, mock_server, unreliable_network
from tests.scripted import scripted_model, speech
from tests.server.running import running
from tests.support import silence
from whisper_trt import Client
from whisper_trt.cli import main, transcribe
from whisper_trt.clients import live


@pytest.fixture(scope="module")
def labelling():
    with scripted_model(speakers=True) as model, running(model) as server:
        yield server


def conversation(voices, pause=2, seed=0):
    """The audio, and the text of each turn."""
    turns = [speech(12, seed + index, voice) for index, voice in enumerate(voices)]
    return np.concatenate([part for audio, _ in turns for part in (audio, silence(pause))]), [text for _, text in turns]


def saved(audio, folder):
    soundfile.write(path := str(folder / "a.wav"), audio, 16_000)
    return path


def labelled(segments):
    return [(each.speaker, each.text.strip()) for each in segments if getattr(each, "completed", True)]


@pytest.mark.parametrize("command", ["transcribe", "transcribe --url", "stream --url"])
def test_commands_write_who_spoke(labelling, tmp_path, capsys, monkeypatch, command):
    audio, texts = conversation([2, 1, 2])
    monkeypatch.setattr(transcribe, "load_model", lambda engine: scripted_model(engine.speakers).thing)
    name, *url = command.split()
    output = ["--output", str(tmp_path / "a.md")] if name == "stream" else ["--format", "md"]
    assert main([name, saved(audio, tmp_path), "--speakers", *output, *(url and [*url, labelling.url])]) == 0
    printed = capsys.readouterr().out
    said = list(zip((0, 5, 11), (0, 1, 0), texts, strict=True))
    minutes = "\n".join(f"**00:00:{at:02} SPEAKER_0{voice}:** {text}\n" for at, voice, text in said)
    if name == "stream":
        assert printed == "".join(f"SPEAKER_0{voice}: {text}\n" for _, voice, text in said)
    assert ((tmp_path / "a.md").read_text() if name == "stream" else printed) == minutes


@pytest.mark.parametrize("method", ["transcribe", "stream"])
def test_voices_come_back_with_and_without_split_channels(labelling, tmp_path, method):
    def heard(**options):
        result = getattr(Client(labelling.url), method)(path, **options)
        segments = list(getattr(result, "segments", result))
        partials = [each for each in segments if not getattr(each, "completed", True)]
        assert not (options.get("speakers") and any(each.speaker for each in partials))
        return [(each.channel, each.voice, each.speaker) for each in segments if each not in partials]

    first, second = conversation([0, 1])[0], conversation([2], seed=5)[0]
    left, right = np.concatenate([first, 0 * second]), np.concatenate([0 * first, second])
    path = saved(np.stack([left, right], axis=1), tmp_path)
    split = heard(speakers=True, split_channels=True)
    assert split == [(0, 0, "SPEAKER_00"), (0, 1, "SPEAKER_01"), (1, 2, "SPEAKER_02")]
    assert heard(split_channels=True) == [(0, None, "SPEAKER_00"), (0, None, "SPEAKER_00"), (1, None, "SPEAKER_01")]
    path = saved(first, tmp_path)
    assert heard(speakers=True) == [(None, 0, "SPEAKER_00"), (None, 1, "SPEAKER_01")]
    assert heard(speakers=True, max_speakers=1) == [(None, 0, "SPEAKER_00")] * 2


@pytest.mark.parametrize("flags", ["transcribe", "stream", "stream --split-channels"])
def test_a_server_without_the_models_says_how_to_get_them(server, tmp_path, capsys, flags):
    assert main([*flags.split(), saved(conversation([0])[0], tmp_path), "--speakers", "--url", server.url]) == 1
    printed = capsys.readouterr()
    assert "whisper-trt serve --speakers" in printed.err and not printed.out


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--max-speakers 2", "only with speakers"),
        ("--speakers --max-speakers 0", "from 1 to"),
        ("--speaker-models folder", "needs --speakers"),
        ("--speakers --speaker-models folder --url ws://127.0.0.1:1", "--speaker-models cannot be used with --url"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(capsys, flags, problem):
    assert main(["transcribe", "absent.wav", *flags.split()]) == 2 and problem in capsys.readouterr().err


def test_whisperlive_never_leaves_text_unlabelled_in_silence(caplog):
    def converse(_, socket):
        while socket.recv() != b"END_OF_AUDIO":
            pass
        listed = [{"start": at, "end": at + 1, "text": " Hi", "completed": True} for at in (0, 1)]
        socket.send(json.dumps({"segments": listed}))

    with mock_server(converse) as url:
        assert completed_text(Client(url).stream(silence(2), speakers=True)) == "Hi Hi"
    assert caplog.text.count("text with no speaker") == 1


def test_bench_runs_its_load_with_speakers_and_whole_sentences(labelling, tmp_path, accepted):
    flags = ["--speakers", "--handshake", '{"whole_sentences": true}', "--seconds", "1", "--stagger", "0"]
    main(["bench", saved(conversation([0])[0], tmp_path), "--url", labelling.url, "--streams", "1", *flags])
    assert [options.speakers for options in accepted] == [True, True]


@pytest.mark.parametrize("known", [{}, {"Ann": speech(12, 99, 1)[0]}])
def test_speakers_keep_their_labels_through_lost_connections(labelling, monkeypatch, caplog, known):
    monkeypatch.setattr(live, "_RETRY_INTERVAL_SECONDS", 0.02)
    audio, texts = conversation(voices := [0, 1, 2, 2, 1, 3, 0, 3, 1, 4, 2, 0])
    with unreliable_network(labelling.port, 10_000) as (url, connections):
        segments = [each for each in Client(url).stream(audio, speakers=True, known_speakers=known) if each.completed]
    labels = ["Ann" if known and voice == 1 else f"SPEAKER_0{voice}" for voice in voices]
    assert labelled(segments) == list(zip(labels, texts, strict=True)) and len(connections) > 1
    assert [each.voice for each in segments] == voices and "label" not in caplog.text


def test_a_server_that_cannot_carry_voices_over_is_warned_of(monkeypatch, caplog):
    monkeypatch.setattr(live, "_RETRY_INTERVAL_SECONDS", 0.02)
    codes = iter([1011, 1000])

    def converse(_, socket):
        while socket.recv() != b"END_OF_AUDIO":
            pass
        said = {"start": 0, "end": 1, "text": " Hi", "completed": True, "speaker": "SPEAKER_00"}
        socket.send(json.dumps({"segments": [said]}))
        socket.close(next(codes))

    with mock_server(converse) as url:
        assert completed_text(Client(url).stream(silence(2), speakers=True)) == "Hi Hi"
    assert "after 1.0 s a label may be someone else's" in caplog.text
