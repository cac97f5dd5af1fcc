"""The Ray actor that holds one copy of the model. Files are sent to it, as it may not share the caller's disk."""

import asyncio
import os
import tempfile
from dataclasses import replace
from typing import IO

from whisper_trt.audio.files.readers import Descriptor
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.results import Transcript
from whisper_trt.transcriber import load_model


class Worker:
    def __init__(self) -> None:
        self._files: dict[int, IO[bytes]] = {}

    async def load(self, engine: EngineOptions, options: TranscriptionOptions) -> tuple[int, str]:
        """Gives how many files it takes at once, and a description of what it runs."""
        model = load_model(replace(engine, speakers=engine.speakers or options.speakers))

        from whisper_trt.transcription.recognizer import Recognizer

        self._recognizer, self._options = Recognizer(model), options
        self._recognizer.check(options)
        backends = " and ".join(sorted(set(model.engine.backends.values())))
        return model.files_to_fill_batch, f"{model.engine.checkpoint.name} on {model.engine.device}, with {backends}"

    async def append(self, number: int, piece: bytes) -> None:
        if number not in self._files:
            # It has no name, so a worker that is killed leaves no recordings behind.
            self._files[number] = tempfile.TemporaryFile()  # noqa: SIM115
        await asyncio.to_thread(self._files[number].write, piece)

    async def transcribe(self, number: int, name: bytes) -> Transcript:
        self._files[number].flush()
        file = Descriptor(self._files[number].fileno())
        return await self._recognizer.open_file(file, self._options, name=os.fsdecode(name)).transcript()

    async def discard(self, number: int) -> None:
        if file := self._files.pop(number, None):
            file.close()
