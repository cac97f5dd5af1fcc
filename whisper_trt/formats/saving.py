"""Writes a transcript's file so that it is whole or absent."""

import os
import tempfile
import uuid
from pathlib import Path

from whisper_trt.errors import OptionError, OutputError
from whisper_trt.formats.writers import FORMATS, render
from whisper_trt.options import CueLayout, check_choice
from whisper_trt.results import Transcript


def prepare_folder(folder: Path) -> None:
    """Finds out now, and not after the work, whether files can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OptionError(f"Files cannot be written in {folder}: {error.strerror}.") from error


def is_taken(path: Path) -> bool:
    """Whether saving there would replace something. A folder would only make it fail."""
    return os.path.lexists(path) and not os.path.isdir(path)


def save(transcript: Transcript, path: Path, layout: CueLayout, format: str | None = None) -> None:
    """By default, in the format of the extension."""
    check_choice("The file's extension", format := format or path.suffix[1:].lower(), FORMATS)
    try:
        write_atomically(path, render(transcript, format, layout))
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror}.") from error


def write_atomically(path: Path, text: str) -> None:
    """Whatever happens, a file under this name is whole. `--skip-existing` relies on that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("xb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
