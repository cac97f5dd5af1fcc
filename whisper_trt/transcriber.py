"""Transcription in the caller's own process."""

import asyncio
import os
import threading
import weakref
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from whisper_trt.errors import EngineError, OptionError, StartupError, explaining_missing_packages
from whisper_trt.keywords import own_keywords
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.results import Transcript, log_warnings
from whisper_trt.script import Script, check_script_options, parse_script, script_text

if TYPE_CHECKING:
    import numpy as np

    from whisper_trt.engine.core import Engine
    from whisper_trt.engine.process.group import EngineGroup
    from whisper_trt.transcription.runtime import Runtime

    _Audio = str | os.PathLike[str] | BinaryIO | np.ndarray


@explaining_missing_packages()
def load_model(options: EngineOptions, streams: int = 0) -> "Runtime":
    """Checks the machine, then loads and warms up the model. With several devices, each gets a child process."""
    if not options.has_several_devices:
        engines = load_engines(options, streams)

        from whisper_trt.transcription.runtime import Runtime

        return Runtime(engines)
    group = start_engines(options, streams)
    try:
        from whisper_trt.transcription.runtime import Runtime

        runtime = Runtime.connect(group.wait_until_loaded())
    except BaseException:
        group.close()
        raise
    runtime.group = group
    return runtime


def load_engines(options: EngineOptions, streams: int = 0) -> "dict[str, Engine]":
    """On one device, in this process. The checks come before torch is imported."""
    from whisper_trt.startup import prepare

    options = prepare(options)
    try:
        from whisper_trt.engine.load import loading
    except (ImportError, OSError) as error:
        raise StartupError(f"A library cannot be loaded ({error}). Run `whisper-trt doctor`.") from error
    return loading.load_engines(options, streams)


def start_engines(options: EngineOptions, streams: int = 0, timeout: float | None = None) -> "EngineGroup":
    """A child process for each device. They are still loading when it returns."""
    from whisper_trt.engine.process.group import EngineGroup
    from whisper_trt.startup.devices import each_device, thread_variables

    loads = [(each.device, partial(load_engines, each, streams)) for each in each_device(options)]
    return EngineGroup(loads, thread_variables(len(loads)), timeout)


class Transcriber:
    """A Whisper model, ready to use. Calls from several threads share its batches.

    `model` is a short name, a Hugging Face id, a folder or a .pt file. The keywords are the fields of `EngineOptions`.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **options: Any) -> None:
        self._options = EngineOptions(model=model, **own_keywords(options, EngineOptions))
        self._model = load_model(self._options)
        if self._model.group:  # At exit they go by themselves.
            weakref.finalize(self, self._model.group.kill).atexit = False

        from whisper_trt.transcription.recognizer import Recognizer

        self._recognizer = Recognizer(self._model)
        # A loop of its own lets this work in a notebook, or anywhere else that one is already running.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="whisper-trt-loop", daemon=True)
        self._thread.start()

    def transcribe(self, audio: "_Audio", **options: Any) -> Transcript:
        """`audio` is a file of any format and length, or mono samples at 16 kHz.

        The keywords are the fields of `TranscriptionOptions`. `speakers` is as it was given to this Transcriber, unless
        it is given here. Its models are loaded when they are first needed.
        """
        return self._transcript(audio, {"speakers": self._options.speakers} | options)

    def align(self, audio: "_Audio", text: str | os.PathLike[str], **options: Any) -> Transcript:
        """Times a script. `text` is plain text, SRT or VTT: a string that holds it, or the `Path` of a file.

        The keywords are `language`, `model`, `track`, `vad_threshold` and `beam_size`.
        """
        check_script_options(options)
        return self._transcript(audio, options, parse_script(script_text(text)))

    def _transcript(self, audio: "_Audio", options: dict[str, Any], script: Script | None = None) -> Transcript:
        if self._loop.is_closed():
            raise EngineError("This Transcriber has been closed.")
        asked = TranscriptionOptions(**own_keywords(options, TranscriptionOptions))
        if asked.model is not None and not self._model.find_model(asked.model):
            loaded = ", ".join(self._model.engines)
            problem = f"The model {asked.model[:60]!r} is not one of this Transcriber's: {loaded}."
            raise OptionError(f"{problem} Load it with add_models.", "model")
        if asked.speakers:
            self._model.load_speakers(self._options.speaker_models)
        file, model = self._recognizer.open_file(audio, asked, script=script), self._model.choose_model(asked)
        future = asyncio.run_coroutine_threadsafe(file.transcript(), self._loop)
        try:
            return log_warnings(replace(future.result(), model=model))
        finally:
            future.cancel()  # Ctrl-C takes the file's windows out of the batch.

    def close(self) -> None:
        """Frees the device. Calls still running in other threads raise an error."""
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._model.close()
        self._loop.close()
        del self._model, self._recognizer

    def __enter__(self) -> "Transcriber":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def _cancel_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
