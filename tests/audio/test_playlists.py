"""A playlist must not make the reader open what it names. FFmpeg, left alone, would."""

import io
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import pytest

from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.errors import AudioError

PLAYLISTS = {
    "m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n",
    "ffconcat": "ffconcat version 1.0\nfile '{}'\n",
}


@pytest.fixture
def watched_file(tmp_path, monkeypatch):
    """A named pipe, whose writer learns of each reader."""
    monkeypatch.chdir(tmp_path)
    path, visits, finished = tmp_path / "private.mp3", [], threading.Event()
    os.mkfifo(path)

    def watch():
        while not finished.wait(0.002):
            with suppress(OSError):  # It has no reader.
                writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                visits.append(path)
                os.close(writer)

    thread = threading.Thread(target=watch)
    thread.start()
    yield path.name, visits
    finished.set()
    thread.join()


@pytest.fixture
def watched_server(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    visits = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}/private.mp3", visits
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("watched", ["watched_file", "watched_server"])
@pytest.mark.parametrize("kind", PLAYLISTS)
def test_a_playlist_is_refused_and_what_it_names_is_never_opened(request, tmp_path, kind, watched):
    target, visits = request.getfixturevalue(watched)
    playlist, disguised = tmp_path / f"list.{kind}", tmp_path / "list.wav"
    for path in (playlist, disguised):
        path.write_text(PLAYLISTS[kind].format(target))

    for file in (playlist, disguised, io.BytesIO(playlist.read_bytes())):
        with pytest.raises(AudioError):
            read_audio(file)
    assert not visits

    with suppress(av.FFmpegError):
        av.open(str(playlist), container_options={"protocol_whitelist": "file,http,tcp", "safe": "0"}).close()
    assert visits


def test_a_url_given_as_a_path_is_not_fetched(watched_server):
    url, visits = watched_server
    with pytest.raises(AudioError, match="cannot be read"):
        read_audio(url)
    assert not visits
