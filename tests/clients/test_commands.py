import subprocess
import sys
import time
from importlib.metadata import version

import pytest

from tests.clients.support import closed_port, write_talk
from tests.support import ROOT
from whisper_trt import LiveSegment
from whisper_trt.cli import main
from whisper_trt.clients.captions import Captions

SERVER_LIBRARIES = (
    "torch triton tensorrt tensorrt_rtx cuda silero_vad safetensors tiktoken huggingface_hub filelock starlette "
    "uvicorn prometheus_client multipart python_multipart ray jiwer cryptography jwt joblib regex text_to_num tomlkit "
    "unicode_rbnf uvloop wyoming zeroconf"
)
SLOW_LIBRARIES = f"{SERVER_LIBRARIES} av numpy httpx websockets sounddevice soundfile rapidfuzz"


def run_without(libraries, program, *arguments):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({libraries.split()}))\n"
    command = [sys.executable, "-c", f"{blocked}from whisper_trt.cli import main\n{program}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("command", ["transcribe", "stream", "mic", "bench"])
def test_help_loads_no_slow_library(command):
    result = run_without(SLOW_LIBRARIES, "main()", command, "--help")
    assert result.returncode == 0 and "--api-key" in result.stdout, result.stderr


def test_the_clients_need_none_of_the_servers_libraries(server, tmp_path):
    text = write_talk(tmp_path / "a.wav")
    program = (
        "import whisper_trt.clients.captioning, whisper_trt.clients.bench.scoring\n"
        "print(whisper_trt.Client(sys.argv[2]).transcribe(sys.argv[1]).text)\n"
        "for command in ('transcribe', 'stream'): main([command, sys.argv[1], '--url', sys.argv[2]])"
    )
    result = run_without(SERVER_LIBRARIES, program, tmp_path / "a.wav", server.url)
    assert result.stdout == f"{text}\n" * 3, result.stderr


@pytest.mark.parametrize("command", ["serve --port 0", "keys --help", "transcribe samples/word.ogg"])
def test_what_needs_the_servers_libraries_names_the_extra(command):
    result = run_without(SERVER_LIBRARIES, "sys.exit(main())", *command.split())
    assert result.returncode == 1 and "`server` extra" in result.stderr and "Traceback" not in result.stderr


def test_real_time_is_no_faster_than_speech(server, tmp_path, capsys):
    text, began = write_talk(tmp_path / "a.wav"), time.monotonic()
    assert main(["stream", str(tmp_path / "a.wav"), "--url", server.ws_url, "--real-time"]) == 0
    assert time.monotonic() - began >= 2.8
    assert capsys.readouterr().out.split() == text.split()


def test_stream_reports_a_bad_file_before_it_connects(tmp_path, capsys):
    with closed_port() as port:
        assert main(["stream", str(tmp_path / "absent.wav"), "--url", f"ws://127.0.0.1:{port}"]) == 1
    assert "absent.wav cannot be read" in capsys.readouterr().err


def test_captions_show_markup_and_control_characters_as_text(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    captions = Captions(lambda: 0.1)
    with captions.shown():
        captions.add(LiveSegment(0, 1, " [bold]done[/red] :smile:\x1b[2J", completed=True))
        captions.add(LiveSegment(1, 2, " [/]open", completed=False))
    shown = capsys.readouterr().out
    assert "[bold]done[/red] :smile: [2J\n" in shown
    assert "\x1b[2m[/]open\x1b[0m" in shown
    assert "█" * 16 in shown and "-20 dB" in shown


@pytest.mark.parametrize(("channel", "label"), [(None, ""), (1, "SPEAKER_01: ")])
def test_captions_dim_only_what_is_not_steady(monkeypatch, capsys, channel, label):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    captions = Captions()
    with captions.shown():
        captions.add(LiveSegment(0, 1, " one  two three", completed=False, steady_text=" one  two", channel=channel))
    assert f"{label}one two\x1b[2m three\x1b[0m" in capsys.readouterr().out


def test_a_partial_that_is_taller_than_the_terminal_shows_its_newest_words(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for name, value in {"TERM": "xterm", "COLUMNS": "40", "LINES": "8"}.items():
        monkeypatch.setenv(name, value)
    captions = Captions(lambda: 0.1)
    for channel, last in enumerate(("left", "right")):
        captions.add(LiveSegment(0, 25, " and so on" * 50 + f" {last}", completed=False, channel=channel))
    with captions.shown():
        pass
    rows = capsys.readouterr().out.rpartition("\n")[0].split("\n")[-8:]
    assert len(rows) == 7 and "left" in rows[2] and "right" in rows[5] and "-20 dB" in rows[6]


def test_version():
    assert run_without(SLOW_LIBRARIES, "main()", "--version").stdout == f"whisper-trt {version('whisper-trt')}\n"


@pytest.mark.parametrize(("format", "sign"), [("ass", "{\\k"), ("json", '"words"')])
def test_subtitles_and_json_have_word_times_without_being_asked(server, tmp_path, capsys, format, sign):
    write_talk(audio := tmp_path / "a.wav")
    assert main(["transcribe", str(audio), "--url", server.url, "--format", format]) == 0
    assert sign in capsys.readouterr().out
    output = tmp_path / f"a.{format}"
    assert main(["stream", str(audio), "--url", server.url, "--pause-seconds", "1", "--output", str(output)]) == 0
    assert sign in output.read_text()


def test_several_formats_with_openai_whispers_flags(server, tmp_path, capsys):
    write_talk(tmp_path / "a.wav")
    command, out = ["transcribe", str(tmp_path / "a.wav"), "--url", server.url], tmp_path / "out"
    assert main([*command, "--format", "srt,vtt"]) == 2 and "--output-dir" in capsys.readouterr().err
    assert main([*command, "--format", "srt,vtt", "--output-dir", str(out)]) == 0
    assert sorted(path.name for path in out.glob("a.*")) == ["a.srt", "a.vtt"]
    narrow = ["--max-line-width", "20", "--max_line_count", "1", "--overwrite"]
    assert main([*command, "--output_format", "all", "--output_dir", str(out), *narrow]) == 0
    assert len(list(out.glob("a.*"))) == 7 and (out / "a.srt").read_text().count("-->") > 1
