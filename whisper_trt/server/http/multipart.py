"""Receives a multipart form, which may have a field for each of thousands of terms."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from whisper_trt.audio.files.readers import Descriptor
from whisper_trt.errors import OptionError
from whisper_trt.known_speakers import MOST_SAMPLE_BYTES, MOST_SAMPLE_CHARACTERS, MOST_SAMPLES
from whisper_trt.server.refusals import Refusal
from whisper_trt.vocabulary import MAX_ENTRIES

_MOST_FIELDS = 2 * MAX_ENTRIES + 256  # Terms, replacements and the rest.
_LARGEST_FIELD_BYTES = 2**20
_MOST_CHARACTERS = 1_000_000  # Of all fields and their names, which are kept in memory.
_FIELDS_IN_A_TURN, _BYTES_IN_A_TURN = 32, 4096
_LONGEST_NAME = 100
_SAMPLE_FIELDS = ("known_speaker_references", "known_speaker_references[]")


def check_is_form(request: Request, field: str) -> None:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise OptionError(f"Send the audio as multipart/form-data, in a field named {field}.", field)


@asynccontextmanager
async def received_form(request: Request, field: str) -> AsyncIterator[tuple[FormData, Descriptor, str]]:
    """With the file in that field, and its name."""
    with ExitStack() as stack:
        try:
            form = await _parse(request)
            for _, part in form.multi_items():  # At once: a request that is cancelled can await nothing.
                if isinstance(part, UploadFile):
                    stack.enter_context(part.file)
            if not isinstance(file := form.get(field), UploadFile):
                raise OptionError(f"The form is cut short, or has no file in a field named {field}.", field)
            descriptor = await run_in_threadpool(file.file.fileno)  # This moves a small file from memory to disk.
        except OSError as error:
            raise Refusal.no_storage(error) from error
        name = (file.filename or "The file")[-_LONGEST_NAME:]  # Its extension may be all that tells its format.
        yield form, Descriptor(descriptor), name


class _Parser(MultiPartParser):
    """Samples of voices, as text or as files, have limits of their own."""

    _sample_bytes = _recordings = _scripts = 0

    def on_headers_finished(self) -> None:
        super().on_headers_finished()
        is_sample = self._current_part.field_name in _SAMPLE_FIELDS
        self.max_part_size = MOST_SAMPLE_CHARACTERS if is_sample else _LARGEST_FIELD_BYTES
        is_file, is_script = self._current_part.file is not None, self._current_part.field_name == "text"
        self._recordings += is_file and not (is_sample or is_script)
        self._scripts += is_file and is_script
        if max(self._recordings, self._scripts) > 1:
            raise MultiPartException("Too many files. Send one recording at a time.")

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._sample_bytes += (end - start) * (self._current_part.field_name in _SAMPLE_FIELDS)
        if self._sample_bytes > MOST_SAMPLE_CHARACTERS:
            raise MultiPartException(
                f"Its samples of voices are past the limit of {MOST_SAMPLE_BYTES >> 20} MB in all."
            )
        super().on_part_data(data, start, end)


async def _parse(request: Request) -> FormData:
    async def pieces() -> AsyncGenerator[bytes, None]:
        counted = characters = 0
        async for chunk in request.stream():
            # Audio is parsed quickly and fields slowly, so other clients get a turn between every few fields.
            step = _BYTES_IN_A_TURN if chunk.count(b"\r\n--") > _FIELDS_IN_A_TURN else len(chunk) + 1
            for start in range(0, len(chunk), step):
                yield chunk[start : start + step]
                await asyncio.sleep(0)
                new, counted = parser.items[counted:], len(parser.items)
                characters += sum(
                    len(name) + len(value)
                    for name, value in new
                    if isinstance(value, str) and name not in _SAMPLE_FIELDS
                )
                if characters > _MOST_CHARACTERS:
                    raise MultiPartException(f"Its fields are past the limit of {_MOST_CHARACTERS} characters.")

    parser: _Parser = _Parser(request.headers, pieces(), max_files=2 + MOST_SAMPLES, max_fields=_MOST_FIELDS)
    try:
        return await parser.parse()
    except MultiPartException as error:
        raise OptionError(f"The form cannot be read. {error.message}") from error
