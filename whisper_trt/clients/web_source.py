"""Reads live audio from a URL."""

import itertools
import os
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import certifi
import httpx

from whisper_trt.audio.files.cursor import Pipe
from whisper_trt.audio.files.live_sources import LiveSource
from whisper_trt.audio.samples import Samples
from whisper_trt.errors import AudioError

_HEAD_BYTES = 12
_PLAYLIST = re.compile(rb"(\xef\xbb\xbf)?\s*(#EXT|<|v=0|ffconcat)")
_MOVIE = re.compile(rb"....(ftyp|moov|mdat|wide|free)|caff", re.DOTALL)  # Its index may be at its end.


def read_url(url: str, new_source: Callable[[str], LiveSource], timeout: float) -> Iterator[Samples]:
    """`new_source` takes a name for messages.

    A plain HTTP body is fetched here, because FFmpeg takes one that breaks off between chunks for whole.
    """
    parts = urlsplit(url)  # A password or a token in the URL stays out of messages.
    source = new_source(name := f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
    trusted = os.environ.get("SSL_CERT_FILE") or certifi.where()
    if parts.scheme in ("http", "https"):
        # FFmpeg speaks what httpx does not, such as Shoutcast, and otherwise meets the same failure and names it.
        with suppress(httpx.HTTPError, httpx.InvalidURL, OSError):
            try:
                verify = ssl.create_default_context(cafile=trusted)
                with httpx.stream("GET", url, follow_redirects=True, timeout=timeout, verify=verify) as response:
                    if response.status_code == httpx.codes.OK and (body := _plain_body(response)):
                        yield from _read_body(source, body, name)
                        return
            except httpx.TimeoutException as error:
                raise AudioError(f"{name} has sent nothing for {timeout:g} s.") from error
    yield from source.read_url(url, {"rtsp_flags": "prefer_tcp", "tls_verify": "1", "ca_file": trusted}, timeout)


def _plain_body(response: httpx.Response) -> Iterator[bytes] | None:
    """None if it takes further requests to play, or if only its headers say what its samples are."""
    pieces, head = response.iter_bytes(), b""
    while len(head) < _HEAD_BYTES and (piece := next(pieces, b"")):
        head += piece
    needs_seeking = _MOVIE.match(head) and "content-length" in response.headers
    is_bare = response.headers.get("content-type", "").lower().startswith("audio/l16")
    return None if needs_seeking or is_bare or _PLAYLIST.match(head) else itertools.chain([head], pieces)


def _read_body(source: LiveSource, body: Iterator[bytes], name: str) -> Iterator[Samples]:
    """A failure is raised after the audio that came before it, which FFmpeg may still hold."""
    failure: httpx.HTTPError | None = None

    def until_failure() -> Iterator[bytes]:
        nonlocal failure
        try:
            yield from body
        except httpx.HTTPError as error:
            failure = error

    try:
        yield from source.read_bytes(Pipe(until_failure()).read)
    except AudioError:
        if not failure:
            raise
    if isinstance(failure, httpx.TimeoutException):
        raise failure
    if failure:
        raise AudioError(f"{name} broke off before its end: {failure}") from failure
