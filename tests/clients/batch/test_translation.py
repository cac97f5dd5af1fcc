"""`transcribe --translate-to`."""

import json
import re
from pathlib import Path

import pytest
import soundfile

from tests import scripted
from tests.clients.batch.test_transcribe import command, in_a_private_folder, local, remote  # noqa: F401
from tests.scripted import say
from tests.support import silence
from tests.translation.chat import completion
from tests.translation.conftest import chat as chat
from whisper_trt.cli import main

# ruff: noqa: F811


@pytest.fixture
def german(chat, in_a_private_folder):
    soundfile.write("talk.wav", [*say("apple bread chair"), *silence(5), *say("river stone")], 16000)
    return ["--translate-to", "German", "--translator", chat.url, "--translator-model", "capitals"]


def outputs(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("talk.*") if path.suffix != ".wav"}


def test_subtitles_have_the_originals_times_and_a_name_of_their_own(command, german, chat):
    run = [*command, "talk.wav", "--format", "srt", "--output-dir", "out", "--skip-existing"]
    assert [main([*run, *german]), main(run), main([*run, *german])] == [0, 0, 0]
    found = outputs("out")
    assert found.keys() == {"talk.srt", "talk.de.srt"} and "river stone" in found["talk.srt"]
    assert found["talk.de.srt"] == found["talk.srt"].upper()
    assert len(chat.requests) == 3  # The trial, and each sentence once.


def test_a_longer_translation_is_cut_timed_and_marked_as_its_own_language_needs(local, german, chat, capsys):
    chat.answer = lambda _: completion("זה משפט ארוך הרבה יותר מזה שנאמר כאן.")
    assert main([*local, "talk.wav", "--format", "ass", *german, "--translate-to", "he"]) == 0
    first = re.search(r"Dialogue: 0,0:00:(.*?),0:00:(.*?),Default,,0,0,0,,\u202b(.*)\u202c", capsys.readouterr().out)
    assert float(first[2]) - float(first[1]) == pytest.approx(len(first[3]) / 20, abs=0.011)


def test_beside_a_film_it_has_the_language_that_it_is_in(local, german):
    run = [*local, "talk.wav", "--beside", "--skip-existing"]
    assert [main([*run, *german]), main(run)] == [0, 0]
    assert {name: "RIVER" in text for name, text in outputs(".").items()} == {"talk.de.srt": True, "talk.en.srt": False}


def test_a_sentence_that_is_not_translated_is_marked_and_fails_the_file(command, german, chat, caplog):
    chat.answer = lambda sentence: completion("la " * 99 if "river" in sentence else sentence.upper())
    assert main([*command, "talk.wav", "--format", "txt,json", "--output-dir", "out", *german]) == 1
    found = outputs("out")
    assert found.keys() == {"talk.de.txt.incomplete", "talk.de.json.incomplete"}
    assert found["talk.de.txt.incomplete"] == "APPLE BREAD CHAIR\n[not translated] river stone\n"
    assert [loss["kind"] for loss in json.loads(found["talk.de.json.incomplete"])["losses"]] == ["untranslated"]
    assert re.search(r"from [56]\.\d s to .* was not translated. The translator's answer was far too", caplog.text)


def test_numbers_are_hidden_before_they_leave(command, german, chat, monkeypatch):
    monkeypatch.setattr(scripted, "WORDS", ["4111" if word == "stone" else word for word in scripted.WORDS])
    assert main([*command, "talk.wav", "--redact", "pci", "--hotwords", "4111", *german]) == 0
    assert "river [REDACTED]" in [each["sentence"] for each in chat.requests]
    assert "4111" not in json.dumps(chat.requests)


def test_the_language_that_is_spoken_needs_no_translator(command, german, chat, capsys):
    assert main([*command, "talk.wav", *german, "--translate-to", "en"]) == 0
    assert (capsys.readouterr().out, len(chat.requests)) == ("apple bread chair\nriver stone\n", 1)


def test_slips_are_found_before_a_model_is_loaded(german, chat, capsys):
    chat.answer = lambda _: (401, b"")
    for flags, status, told in [
        (german, 1, "Check its key"),
        (german[:2], 2, "need each other"),
        ([*german, "--translate-to", "de,fr"], 2, "one language"),
        ([*german, "--task", "translate"], 2, "leave out --task"),
    ]:
        assert main(["transcribe", "talk.wav", *flags]) == status
        assert told in capsys.readouterr().err
