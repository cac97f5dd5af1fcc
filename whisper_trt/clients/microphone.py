"""Records from an input device, through PortAudio."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from whisper_trt.audio.samples import Samples
from whisper_trt.clients.terminal import printable
from whisper_trt.errors import AudioError, OptionError, StartupError

logger = logging.getLogger(__name__)

_BLOCK_SECONDS = 0.05
_LONGEST_BACKLOG_SECONDS = 600
_SILENT_SECONDS_TO_WARN = 5
_NO_MICROPHONE = "No microphone was found. Plug one in, and check that this program is allowed to use it."


def _sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise StartupError(
            "The microphone needs the PortAudio library, which was not found. Install it: "
            "`apt install libportaudio2` on Debian or Ubuntu, `dnf install portaudio` on Fedora."
        ) from error
    return sounddevice


def describe_devices() -> list[str]:
    sounddevice = _sounddevice()
    lines = [
        f"{'*' if device['index'] == sounddevice.default.device[0] else ' '} {device['index']:2}  "
        f"{printable(device['name'])} ({device['default_samplerate']:g} Hz)"
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]
    if not lines:
        raise AudioError(_NO_MICROPHONE)
    return lines


class Microphone:
    """Records at the device's own rate, which is the only one that every device accepts."""

    def __init__(self, device: str | None, save_to: Path | None = None, *, split: bool = False) -> None:
        """`device` is a number or part of a name. None is the system's default."""
        self._sounddevice = _sounddevice()
        describe_devices()
        chosen = int(device) if device and device.isdecimal() else device
        try:
            self._device = self._sounddevice.query_devices(chosen, "input")
        except (ValueError, self._sounddevice.PortAudioError) as error:
            problem = f"The microphone {device or 'default'!r} cannot be used: {error}"
            raise OptionError(f"{problem}\n`whisper-trt mic --list-devices` shows the choices.", "device") from error
        self.name, self.sample_rate = printable(self._device["name"]), round(self._device["default_samplerate"])
        self.level = self.seconds = 0.0
        self.warnings: list[str] = []
        self._save_to, self._split = save_to, split
        self._saved: soundfile.SoundFile | None = None
        self._blocks: asyncio.Queue[Samples | AudioError | None] = asyncio.Queue()
        self._recording = ExitStack()
        self._stopped = False
        self._silent_so_far = True

    async def blocks(self) -> AsyncIterator[Samples]:
        """Starts recording, and ends after `stop`."""
        try:
            if not self._stopped:
                self._start()
            while (block := await self._blocks.get()) is not None:
                if isinstance(block, AudioError):
                    raise block
                yield block
        finally:
            self.stop()

    def stop(self, problem: str | None = None) -> None:
        if not self._stopped:
            self._stopped, self.level = True, 0.0
            self._blocks.put_nowait(AudioError(problem) if problem else None)
            self._recording.close()

    def _start(self) -> None:
        loop = asyncio.get_running_loop()

        def on_audio(block: np.ndarray, _frames: int, _time: object, status: Any) -> None:
            loop.call_soon_threadsafe(
                self._take, block.copy() if self._split else block.mean(axis=1), status.input_overflow
            )

        channels = min(self._device["max_input_channels"], 2)  # An interface may have the microphone on either input.
        try:
            stream = self._sounddevice.InputStream(
                device=self._device["index"],
                samplerate=self.sample_rate,
                channels=channels,
                blocksize=round(_BLOCK_SECONDS * self.sample_rate),
                latency=4 * _BLOCK_SECONDS,  # Room for a busy machine to be late without losing audio.
                callback=on_audio,
                finished_callback=lambda: loop.call_soon_threadsafe(self.stop, f"{self.name} stopped giving audio."),
            )
            self._recording.enter_context(stream)
            if self._save_to:
                self._saved = self._recording.enter_context(
                    soundfile.SoundFile(self._save_to, "w", self.sample_rate, channels if self._split else 1)
                )
        except self._sounddevice.PortAudioError as error:
            raise AudioError(f"The microphone {self.name} cannot be opened: {error}") from error
        except soundfile.SoundFileError as error:
            raise AudioError(f"The audio cannot be saved: {error}") from error
        logger.info("Listening to %s at %d Hz. Press Ctrl-C to stop.", self.name, self.sample_rate)

    def _take(self, block: Samples, overflowed: bool) -> None:
        if self._stopped:
            return
        if overflowed:
            self.warnings.append(f"The device dropped audio at {self.seconds:.1f} s, because this machine is too busy.")
            logger.warning("%s", self.warnings[-1])
        self.level = float(np.abs(block).max())
        self.seconds += len(block) / self.sample_rate
        self._blocks.put_nowait(block)
        if self._silent_so_far and (self.level or self.seconds > _SILENT_SECONDS_TO_WARN):
            self._silent_so_far = False
            if not self.level:
                logger.warning("%s gives only silence. It may be muted, or not allowed to this program.", self.name)
        try:
            if self._saved is not None:
                self._saved.write(block)
        except soundfile.SoundFileError as error:
            self.stop(f"The audio cannot be saved: {error}")
        if self._blocks.qsize() * _BLOCK_SECONDS > _LONGEST_BACKLOG_SECONDS:
            self.stop(f"Recording stopped, because the server fell {_LONGEST_BACKLOG_SECONDS} s behind.")
