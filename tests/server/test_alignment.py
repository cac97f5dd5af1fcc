"""Timing a script, through the route, the client and the command."""

import io
import json

import numpy as np
import pytest

from tests import scripted
from tests.clients.support import fail_on
from tests.scripted import say
from tests.server.clients import HTTP, encoded, metrics
from tests.support import silence
from whisper_trt import Client
from whisper_trt.cli import main
from whisper_trt.errors import OptionError, WhisperTRTError

SAID = ["apple bread chair dance", "king letter market", "earth field glass horse", "queen river stone table"]
WAV = encoded(np.concatenate([part for line in SAID for part in (silence(1), say(line))]))
STARTS = [1.0, 3.2, 5.1, 7.3]
SCRIPT = "Apple,  BREAD chair — dance!\n\nWindow winter wheel.\n“Earth field glass horse”\nqueen river stone table\n"


@pytest.fixture
def audio(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(WAV)
    return path


def post(server, files=(), **fields):
    return HTTP.post(f"{server.url}/v1/audio/alignments", files={"file": WAV, **dict(files)}, data=fields)


def starts(transcript):
    return pytest.approx([segment.start for segment in transcript.segments], abs=0.07)


def test_extra_speech_is_passed_over_and_an_unspoken_line_is_reported(server, audio, caplog):
    timed = Client(server.url).align(audio, SCRIPT)
    assert [each.text for each in timed.segments] == [f" {SCRIPT.splitlines()[index]}" for index in (0, 3, 4)]
    assert all("".join(word.word for word in each.words) == each.text for each in timed.segments)
    assert starts(timed) == [1.0, 5.1, 7.3] and {each.script for each in timed.segments} == {"line"}
    assert [word.end for word in timed.segments[1].words] == pytest.approx([5.4, 5.7, 6.0, 6.3], abs=0.07)
    assert [(loss.kind, loss.line) for loss in timed.losses] == [("unspoken", 3)]
    assert timed.warnings == ('Line 3 of the script was not heard, and is left out: "Window winter wheel."',)
    assert "Line 3" in caplog.text and metrics(server)["requests_total alignment"] == 1


def test_words_and_lines_that_the_transcript_lacks_are_found_in_the_audio(server, audio, monkeypatch):
    answer, wrong = scripted.answer, {"king": "uncle", "letter": "ocean", "market": "iron", "field": "door"}

    def mishear(tokenizer, request, language):
        with monkeypatch.context() as patch:
            if not request.given:
                patch.setattr(scripted, "WORDS", [wrong.get(word, word) for word in scripted.WORDS])
            return answer(tokenizer, request, language)

    monkeypatch.setattr(scripted, "answer", mishear)
    timed = Client(server.url).align(audio, "\n".join([SAID[0], "window winter", *SAID[1:]]))
    assert starts(timed) == STARTS and [loss.line for loss in timed.losses] == [2]
    assert [word.start for word in timed.segments[2].words] == pytest.approx([5.1, 5.4, 5.7, 6.0], abs=0.07)


def test_lines_that_the_vad_misses_are_found(server, audio, monkeypatch):
    """As in a song."""
    classify = scripted.ScriptedVad.classify

    def deaf_after_4_s(*arguments):
        return [own * (np.arange(len(own)) < 4.5 / 0.032) for own in classify(*arguments)]

    monkeypatch.setattr(scripted.ScriptedVad, "classify", deaf_after_4_s)
    timed = Client(server.url).align(audio, "\n".join([SAID[0], SAID[3]]))
    assert [each.start for each in timed.segments] == pytest.approx([STARTS[0], STARTS[3]], abs=0.15)


def test_an_unspoken_sentence_is_not_squeezed_into_its_paragraph(server, audio):
    first, last = f"{SAID[0]} {SAID[1]}.".capitalize(), f"{SAID[2]} {SAID[3]}.".capitalize()
    timed = Client(server.url).align(audio, f"{first} Nobody ever said any of this. {last}")
    assert timed.text == f"{first} {last}" and "A sentence in line 1" in timed.warnings[0]


def test_cues_from_a_file_keep_their_lines(server):
    cues = ["apple bread\nchair dance", "earth\nfield\nglass horse"]
    srt = "".join(f"7\r\n01:00:00,000 --> 00:00:00,000\r\n{cue}\r\n\r\n" for cue in cues).encode("utf-16")
    blocks = post(server, {"text": ("a.srt", srt)}, response_format="srt").raise_for_status().text.strip().split("\n\n")
    assert [block.split("\n", 2)[2] for block in blocks] == cues
    assert [block.split("\n")[1][:8] for block in blocks][1] == "00:00:05"


@pytest.mark.parametrize(
    ("fields", "field", "problem"),
    [
        ({}, "text", "Send the script"),
        ({"text": "Call me Ishmael. Some years ago, an apple fell."}, "text", "does not match the recording"),
        ({"text": f"{SAID[0]}\nCall me Ishmael, as some years ago."}, "text", "does not match the recording"),
        ({"text": "apple", "task": "translate"}, "task", "does not apply"),
        ({"text": "apple", "response_format": "doc"}, "response_format", "srt"),
    ],
)
def test_refusals_name_their_cause(server, fields, field, problem):
    error = (response := post(server, **fields)).json()["error"]
    assert (response.status_code, error["param"]) == (400, field) and problem in error["message"]


def test_a_failed_window_is_an_error_and_not_an_unspoken_line(server, model, audio, caplog):
    fail_on(model, ["king"])
    with pytest.raises(WhisperTRTError, match="Scripted"):
        Client(server.url).align(audio, SCRIPT)
    caplog.clear()


def test_the_limits_on_uploads_hold(serve, audio):
    assert post(serve(max_file_seconds=2), text=SCRIPT).json()["error"]["code"] == "too_long"
    with pytest.raises(OptionError, match="speakers does not apply"):
        Client(serve().url).align(audio, SCRIPT, speakers=True)


def test_the_command_replaces_nothing_unasked(server, audio, tmp_path, capsys, monkeypatch):
    (script := tmp_path / "a.txt").write_text(SCRIPT, "cp1252")
    command = ["align", str(audio), str(script), "--url", server.url]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(WAV)))
    assert main(["align", "-", *command[2:], "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["losses"][0]["line"] == 3
    assert main([*command, "--output", str(script)]) == 2 and script.read_text("cp1252") == SCRIPT
    assert main([*command, "--output", str(script), "--overwrite"]) == 0 and "Window" not in script.read_text()
