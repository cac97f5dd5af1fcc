"""Files with no header, through each route that takes a file."""

import pytest

from tests.scripted import speech
from tests.server.clients import HTTP, raw, upload
from whisper_trt import Client
from whisper_trt.cli import main

AUDIO, TEXT = speech(6)
ULAW = raw(AUDIO, "ULAW", 8000)


def test_a_folder_of_them_is_uploaded(server, tmp_path):
    (calls := tmp_path / "calls").mkdir()
    for name, content in (("a.ulaw", ULAW), ("b.al", raw(AUDIO, "ALAW", 8000)), ("c.sln16", raw(AUDIO))):
        (calls / name).write_bytes(content)
    flags = ["--format", "txt", "--output-dir", str(tmp_path / "out"), "--url", server.url]
    assert main(["transcribe", str(calls), *flags]) == 0
    assert [path.read_text().strip() for path in (tmp_path / "out").glob("*.txt")] == [TEXT] * 3
    assert Client(server.url).transcribe(calls / "a.ulaw").text.strip() == TEXT


def test_a_long_name_keeps_its_extension(server):
    assert upload(server, ULAW, "call" * 50 + ".ul").json()["text"] == TEXT


@pytest.mark.parametrize("media_type", ["audio/basic", "audio/PCMU", "audio/x-mulaw; rate=8000"])
def test_deepgrams_route_goes_by_the_content_type(server, media_type):
    answer = HTTP.post(f"{server.url}/v1/listen?punctuate=true", content=ULAW, headers={"Content-Type": media_type})
    assert answer.json()["results"]["channels"][0]["alternatives"][0]["transcript"] == TEXT
