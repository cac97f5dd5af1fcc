"""Transcribes files on a server, through OpenAI's routes."""

import asyncio
import io
import logging
import os
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, BinaryIO, NoReturn
from urllib.parse import unquote

import anyio
import httpx

from whisper_trt.clients.endpoint import Endpoint, form_fields, read_speaker
from whisper_trt.clients.errors import ServerError, UnavailableError, UnusableServerError
from whisper_trt.errors import AudioError, OptionError, WhisperTRTError
from whisper_trt.formats.subtitles import one_line
from whisper_trt.results import Loss, Segment, Transcript, Word

logger = logging.getLogger(__name__)

_DECODING_FIGURES = ("temperature", "avg_logprob", "compression_ratio", "no_speech_prob")
_SHORTEST_WAIT_SECONDS = 1
_MOST_READERS_STOPPED = 3  # By then it is the file that gets them killed, as for using too much memory.
_MOST_BREAKS = 5  # By then it is the file, as one that is too large or too slow for a proxy.
_PROXY_LOST_SERVER = (502, 504)
_PROBE_SECONDS = 10


class Uploader:
    concurrency = 32  # Of a batch's files.

    def __init__(self, endpoint: Endpoint, options: Mapping[str, Any], retry_seconds: float) -> None:
        self._endpoint, self._options, self._retry_seconds = endpoint, options, retry_seconds
        # The answer comes only when the whole file is done, which may take hours.
        timeout, limits = httpx.Timeout(None, connect=10), httpx.Limits(max_connections=None)
        self._http = httpx.AsyncClient(headers=endpoint.headers, timeout=timeout, limits=limits)
        self._has_answered = self._told_of_waiting = self._told_of_outage = self._told_of_model = False

    async def aclose(self) -> None:
        await self._http.aclose()

    async def transcribe(self, audio: str | os.PathLike[str] | BinaryIO, on_progress: object = None) -> Transcript:
        """The server reports no progress."""
        options = self._options
        route = "/v1/audio/translations" if options.get("task") == "translate" else "/v1/audio/transcriptions"
        form = form_fields(options) | {"response_format": "verbose_json"}
        by_voice = bool(options.get("speakers"))
        return await self._upload(route, form, audio, lambda answer: _read_transcript(answer.json(), by_voice=by_voice))

    async def _upload(
        self,
        route: str,
        form: dict[str, Any],
        audio: str | os.PathLike[str] | BinaryIO,
        read: Callable[[httpx.Response], Transcript],
    ) -> Transcript:
        options = self._options
        with ExitStack() as stack:
            try:
                file = stack.enter_context(open(audio, "rb")) if isinstance(audio, str | os.PathLike) else audio
            except OSError as error:
                raise AudioError(f"{audio} cannot be read: {error.strerror}.") from error
            # A second try sends the file again, and a pipe can be read only once.
            response = await self._post(route, form, file if file.seekable() else io.BytesIO(file.read()))
        if response.status_code != 200:
            raise self._refusal(response)
        try:
            transcript = read(response)
        except (ValueError, KeyError, TypeError) as error:
            raise UnusableServerError(f"{self._endpoint.name} did not answer with a transcript.") from error
        transcript = replace(transcript, model=unquote(response.headers.get("X-Model", "")) or None)
        if options.get("model") and response.headers.get("X-Model-Substituted") == "true" and not self._told_of_model:
            logger.warning("%s", self._endpoint.substitution(options["model"], transcript.model))
            self._told_of_model = True
        return transcript

    async def _post(self, route: str, form: dict[str, Any], file: BinaryIO) -> httpx.Response:
        """Outlasts a busy server, a restart and a lost connection. An address that has never answered is a mistake."""
        name = os.path.basename(str(getattr(file, "name", "audio"))).encode(errors="replace").decode()
        if not self._has_answered:
            await self._is_ready()
        patience, readers_stopped, breaks = self._retry_seconds, 0, 0  # Only waiting uses up patience.
        while True:
            try:
                response = await self._send(route, form, (name, file))
            except UnavailableError as error:
                if not self._has_answered:
                    raise
                breaks += not isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
                patience = await self._await_return(error, patience)
                if breaks == _MOST_BREAKS:
                    raise ServerError(f"{name} was sent {breaks} times, and never answered. {error}") from error
                continue
            asked = response.headers.get("Retry-After", "")
            wait = max(int(asked) if asked.isdecimal() else 0, _SHORTEST_WAIT_SECONDS)
            if response.status_code not in (429, 503) or wait > patience:
                return response
            readers_stopped += _read_error(response)[2] == "reader_stopped"
            if readers_stopped == _MOST_READERS_STOPPED:
                raise AudioError(f"{name} stopped the server's decoding process {readers_stopped} times.")
            if not self._told_of_waiting:
                logger.warning("%s is busy. Waiting for a turn.", self._endpoint.name)
                self._told_of_waiting = True
            await asyncio.sleep(wait)
            patience -= wait

    async def _send(self, route: str, form: dict[str, Any], file: tuple[str, BinaryIO]) -> httpx.Response:
        try:
            url = self._endpoint.http_url(route)
            files = {name: value for name, value in form.items() if isinstance(value, bytes)}
            fields = {name: value for name, value in form.items() if name not in files}
            response = await self._while_reachable(self._http.post(url, data=fields, files={"file": file, **files}))
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self._endpoint.unreachable(error) from error
        except httpx.TransportError as error:
            raise UnavailableError(f"The connection to {self._endpoint.name} was lost ({error!r}).") from error
        self._has_answered = True
        if response.status_code in _PROXY_LOST_SERVER:
            raise self._refusal(response)
        return response

    async def _await_return(self, outage: UnavailableError, patience: float) -> float:
        """Gives the patience that is left. Asking for health spares sending a large file to a proxy with no server."""
        deadline = time.monotonic() + patience
        while time.monotonic() + _SHORTEST_WAIT_SECONDS <= deadline:
            if not self._told_of_outage:
                logger.warning("%s Trying again for up to %.0f s.", outage, patience)
                self._told_of_outage = True
            await asyncio.sleep(_SHORTEST_WAIT_SECONDS)
            if await self._is_ready():
                self._told_of_outage = False
                return deadline - time.monotonic()
        raise UnavailableError(f"{outage} Gave up after waiting {self._retry_seconds:g} s.") from outage

    async def _is_ready(self) -> bool:
        try:
            response = await self._http.get(self._endpoint.http_url("/health"), timeout=_PROBE_SECONDS)
        except httpx.TransportError:
            return False
        self._has_answered = True
        return not response.is_server_error  # A proxy may not pass this route on.

    async def _while_reachable(self, request: Coroutine[Any, Any, httpx.Response]) -> httpx.Response:
        """A server is silent while it works on a file, so its health is asked for. Any answer will do."""
        tasks = answer, silence = asyncio.create_task(request), asyncio.create_task(self._await_silence())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else silence.result()
        finally:
            answer.cancel()
            silence.cancel()

    async def _await_silence(self) -> NoReturn:
        patience = self._endpoint.dead_after_seconds
        with anyio.move_on_after(patience) as scope:
            while True:
                await anyio.sleep(patience / 5)
                with suppress(httpx.TransportError):
                    await self._http.get(self._endpoint.http_url("/health"))
                    scope.deadline = anyio.current_time() + patience
        raise UnavailableError(f"Nothing has come from {self._endpoint.name} for {patience:g} s.")

    def _refusal(self, response: httpx.Response) -> WhisperTRTError:
        reason, field, code = _read_error(response)
        if field == "speakers":  # The request is sound, and the server lacks the models.
            return UnusableServerError(f"{self._endpoint.name}: {reason}")
        if field == "file" or code in ("invalid_audio", "too_long"):
            return AudioError(reason)
        if response.status_code == 400 and field:
            return OptionError(reason, field)
        return self._endpoint.refusal(response.status_code, reason)


def _read_error(response: httpx.Response) -> tuple[str, str | None, str | None]:
    """Its reason, the field at fault and its code."""
    try:
        error = response.json()["error"]
        return one_line(error["message"]), error["param"], error["code"]
    except (ValueError, KeyError, TypeError):  # A proxy answers in its own way.
        return response.text or response.reason_phrase, None, None


def _read_transcript(answer: dict[str, Any], *, by_voice: bool) -> Transcript:
    segments = tuple(_read_segment(fields, by_voice) for fields in answer["segments"])
    warnings, probability = tuple(answer.get("warnings", ())), answer.get("language_probability")
    losses = tuple(Loss(**fields) for fields in answer.get("losses", ()))
    return Transcript(segments, answer["language_code"], answer["duration"], warnings, probability, losses=losses)


def _read_segment(fields: dict[str, Any], by_voice: bool) -> Segment:
    words = tuple(Word(w["start"], w["end"], w["word"], w["probability"]) for w in fields.get("words") or ())
    figures = {name: fields[name] for name in _DECODING_FIGURES}
    figures |= {"language": fields.get("language"), "channel": fields.get("channel")}
    figures |= read_speaker(fields) if by_voice else {}
    return Segment(fields["start"], fields["end"], fields["text"], words or None, tuple(fields["tokens"]), **figures)
