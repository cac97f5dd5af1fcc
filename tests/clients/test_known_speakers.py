"""Known speakers, from a flag or a keyword to the text."""

import io
import pickle

import pytest

from tests.clients.test_speakers import conversation, labelled, labelling, saved  # noqa: F401
from tests.scripted import scripted_model, speech
from tests.server.clients import encoded
from whisper_trt import Client, Transcriber, transcriber
from whisper_trt.cli import main, transcribe
from whisper_trt.errors import OptionError
from whisper_trt.known_speakers import read_samples
from whisper_trt.options import TranscriptionOptions

AUDIO, TEXTS = conversation([2, 1, 2])
SAMPLE = speech(12, 99, 2)[0]
SAID = list(zip(["Zoë M.", "SPEAKER_01", "Zoë M."], TEXTS, strict=True))


@pytest.fixture
def sample(tmp_path):
    (path := tmp_path / "a=b.wav").write_bytes(encoded(SAMPLE))
    return path


@pytest.mark.parametrize("command", ["transcribe", "transcribe --url", "stream --url"])
def test_commands_write_names(labelling, tmp_path, sample, capsys, monkeypatch, command):  # noqa: F811
    monkeypatch.setattr(transcribe, "load_model", lambda engine: scripted_model(engine.speakers).thing)
    name, *url = command.split()
    flags = ["--known-speaker", f"Zoë M.={sample}", "--max-speakers", "3", *(url and [*url, labelling.url])]
    assert main([name, saved(AUDIO, tmp_path), *flags]) == 0
    assert capsys.readouterr().out == "".join(f"{speaker}: {text}\n" for speaker, text in SAID)


@pytest.mark.parametrize("kind", ["path", "bytes", "file", "array"])
def test_python_takes_each_kind_of_sample(labelling, tmp_path, sample, monkeypatch, kind):  # noqa: F811
    monkeypatch.setattr(transcriber, "load_model", lambda engine: scripted_model(speakers=True).thing)
    path, data, client = saved(AUDIO, tmp_path), sample.read_bytes(), Client(labelling.url)
    with Transcriber() as local:
        for call in (local.transcribe, client.transcribe, client.stream):
            given = {"path": sample, "bytes": data, "file": io.BytesIO(data), "array": SAMPLE}[kind]
            result = call(path, known_speakers={"Zoë M.": given})
            segments = [each for each in getattr(result, "segments", result) if getattr(each, "completed", True)]
            assert labelled(segments) == SAID
            assert [(each.voice, each.name) for each in segments[:2]] == [(0, "Zoë M."), (1, None)]


def test_options_carry_the_sample_itself_to_another_machine_and_never_show_it(sample):
    options = TranscriptionOptions(known_speakers=read_samples({"Ann": sample}))
    assert pickle.loads(pickle.dumps(options)).known_speakers[0].sample == sample.read_bytes()
    assert options.speakers and "RIFF" not in repr(options)


@pytest.mark.parametrize(
    ("flag", "problem"),
    [("ann.wav", "takes NAME=FILE"), ("=ann.wav", "name must be"), ("Ann=absent.wav", "absent.wav: No such file")],
)
def test_a_bad_flag_is_refused_before_any_work(capsys, flag, problem):
    assert main(["transcribe", "a.wav", "--known-speaker", flag]) == 2 and problem in capsys.readouterr().err


@pytest.mark.parametrize("given", ["ann.wav", ["ann.wav"], {"Ann": 3}, {3: b""}, {"Ann": "/dev/zero"}])
def test_a_bad_keyword_is_refused(given):
    with pytest.raises(OptionError) as refusal:
        read_samples(given)
    assert refusal.value.option == "known_speakers"


@pytest.mark.parametrize("command", ["transcribe", "stream"])
def test_a_server_without_the_models_says_how_to_get_them(server, tmp_path, sample, capsys, command):
    assert main([command, saved(AUDIO, tmp_path), "--known-speaker", f"Ann={sample}", "--url", server.url]) == 1
    assert "whisper-trt serve --speakers" in capsys.readouterr().err
