"""The temporary folder, which a cleaner may remove while the server runs. Its files have no names, and outlast that."""

import os
import tempfile
from contextlib import suppress


def restore_temporary_folder() -> None:
    with suppress(OSError):  # Making the file then tells of that.
        os.makedirs(tempfile.gettempdir(), 0o700, exist_ok=True)
