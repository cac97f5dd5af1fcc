import re
import sys

import httpx
import pytest
import segno

from tests.clients.support import mock_server, write_talk
from tests.server.running import running
from whisper_trt.cli import main
from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.sharing import SharedTalk

READY = {"talk": "id", "talk_secret": "hidden"}


@pytest.fixture(autouse=True)
def secrets(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "whisper-trt" / "talks"


def test_a_shared_stream_is_read_with_no_key_until_it_is_withdrawn(model, tmp_path, capsys, secrets):
    text = write_talk(tmp_path / "a.wav", 2)
    with running(model, talks=True, api_key="key") as server:
        assert main(["stream", str(tmp_path / "a.wav"), "--url", f"{server.ws_url}?token=key", "--share"]) == 0
        out, err = capsys.readouterr()
        link, [secret] = re.search(r"http://\S+/read$", err, re.MULTILINE)[0], secrets.iterdir()
        assert out.split() == text.split()
        assert secret.stat().st_mode & 0o777 == 0o600 and secret.read_text() not in err
        transcript = link.removesuffix("/read") + "?format=txt"
        assert httpx.get(link).status_code == 200
        assert httpx.get(transcript).text.split() == text.split()

        assert main(["withdraw", f"{link}?size=3"]) == 0
        assert httpx.get(transcript).status_code in (404, 410)
        assert main(["withdraw", link]) == 2


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_reconnection_sends_the_secret_unless_the_talk_was_withdrawn(tmp_path, secrets, capsys, is_withdrawn):
    asked = []

    def converse(handshake, socket):
        asked.append((socket.request.path, handshake.get("share"), handshake.get("talk_time")))
        while socket.recv() != b"END_OF_AUDIO":
            pass
        if len(asked) == 1:
            if is_withdrawn:
                next(secrets.iterdir()).unlink()
            socket.close(1012)

    write_talk(tmp_path / "a.wav")
    with mock_server(converse, **READY) as url:
        assert main(["stream", str(tmp_path / "a.wav"), "--url", url, "--share"]) == 0
    assert asked == [("/?share=1", True, None), ("/", None, None) if is_withdrawn else ("/?share=1", "hidden", 0)]
    assert capsys.readouterr().err.count("read along") == 1


def test_a_server_that_does_not_share_says_so(server, tmp_path, capsys):
    write_talk(tmp_path / "a.wav")
    with mock_server(lambda _, socket: socket.recv()) as passes_over_it:
        for url in (server.url, passes_over_it):
            assert main(["stream", str(tmp_path / "a.wav"), "--url", url, "--share"]) == 1
            assert "--talks" in capsys.readouterr().err


def test_a_terminal_gets_the_links_qr_code(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    SharedTalk(Endpoint("wss://user:password@talks.test/asr")).note_ready(READY)
    lines = re.findall("m([ ▄▀█]+)\x1b", capsys.readouterr().err)
    drawn = [[int(cell in dark) for cell in line] for line in lines for dark in ("▀█", "▄█")]
    code = segno.make_qr("https://talks.test/asr/talks/id/read")
    assert drawn[:-1] == [list(row) for row in code.matrix_iter()]
