"""Times a script on a server."""

import os
from typing import BinaryIO

from whisper_trt.clients.uploads import Uploader
from whisper_trt.formats.reading import read_document
from whisper_trt.results import Transcript


class ScriptUploader(Uploader):
    async def align(self, audio: str | os.PathLike[str] | BinaryIO, text: str) -> Transcript:
        form = {name: value for name, value in self._options.items() if value is not None}
        form["text"] = text.encode("utf-8-sig")  # The mark spares the server a guess at the encoding.
        return await self._upload(
            "/v1/audio/alignments", form, audio, lambda answer: read_document(answer.content, "It")[0]
        )
