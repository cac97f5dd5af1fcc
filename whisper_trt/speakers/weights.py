"""Finds the speaker models' files, in a folder or on their hubs, and reads the weights from them."""

import hashlib
import io
import logging
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import torch
from torch import Tensor

from whisper_trt.errors import StartupError, missing_extra
from whisper_trt.options import cache_folder, downloads_folder

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
_RETRY_SECONDS = (1, 2, 4, 8)
_MOST_BYTES = 2**26
_AMONG_DOWNLOADS = "speakers"


class Published(NamedTuple):
    name: str  # In a folder.
    address: str
    sha256: str


_HUB_REPOSITORY, _HUB_FILE = "onnx-community/pyannote-segmentation-3.0", "onnx/model.onnx"
_HUB_REVISION = "733a93b6473d019a773298e08cefa686894b1854"
SEGMENTATION = Published(
    "model.onnx",
    f"https://huggingface.co/{_HUB_REPOSITORY}/resolve/{_HUB_REVISION}/{_HUB_FILE}",
    "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
)
EMBEDDING = Published(
    "campplus_cn_en_common.pt",
    "https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0/"
    "campplus_cn_en_common.pt",
    "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
)

Weights = dict[str, Tensor]


def read_weights(folder: str | os.PathLike[str] | None) -> tuple[Weights, Weights]:
    """Of the segmentation and the embedding. With a folder, nothing is fetched. Neither file's code is ever run."""
    try:
        import onnx
    except ImportError as error:
        raise missing_extra("onnx", "speakers") from error
    if folder is None and (downloads := downloads_folder()):
        folder = downloads / _AMONG_DOWNLOADS
        if not os.path.isdir(folder):
            raise StartupError(
                f"The speaker models are not in {downloads}, which WHISPER_TRT_DOWNLOADS names. "
                f"Run `whisper-trt download --speakers --output {downloads}`, or unset that variable."
            )
    if folder is None:
        segmentation, embedding = _fetched()
    else:
        segmentation, embedding = (
            _checked(each, Path(folder).expanduser() / each.name) for each in (SEGMENTATION, EMBEDDING)
        )
    initializers = onnx.load_model_from_string(segmentation).graph.initializer
    return (
        {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in initializers},
        torch.load(io.BytesIO(embedding), map_location="cpu", weights_only=True),
    )


def save_weights(downloads: Path) -> None:
    for file, data in zip((SEGMENTATION, EMBEDDING), _fetched(), strict=True):
        _write_whole(downloads / _AMONG_DOWNLOADS / file.name, data)


def _fetched() -> tuple[bytes, bytes]:
    return _checked(SEGMENTATION, _from_hub()), _cached(EMBEDDING)


def _write_whole(path: Path, data: bytes) -> None:
    """Only a whole file gets its name, so several processes may download at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (written := Path(scratch, path.name)).write_bytes(data)
        written.replace(path)


def _checked(file: Published, path: Path) -> bytes:
    try:
        with path.open("rb") as opened:
            data = opened.read(_MOST_BYTES)
    except OSError as error:
        raise StartupError(
            f"The speaker model {path} cannot be read ({error.strerror}). Fetch {file.address} and save it there."
        ) from error
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise StartupError(
            f"The speaker model {path} is damaged or is another file: its SHA-256 should be {file.sha256}. "
            f"Fetch {file.address} and save it there."
        )
    return data


def _from_hub() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(_HUB_REPOSITORY, _HUB_FILE, revision=_HUB_REVISION))
    except Exception as error:  # The hub client passes on the errors of whichever HTTP library its version uses.
        raise _not_downloaded(SEGMENTATION, error) from error


def _cached(file: Published) -> bytes:
    from huggingface_hub import constants

    path = cache_folder() / "speakers" / file.name
    with suppress(StartupError):  # Like all the cache, it is made again if it is missing or damaged.
        return _checked(file, path)
    if constants.HF_HUB_OFFLINE:
        raise _not_downloaded(file, "HF_HUB_OFFLINE is set")
    logger.info("Downloading %s", file.address)
    try:
        data = _download_patiently(file.address)
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise _not_downloaded(file, "what came has the wrong SHA-256")
        _write_whole(path, data)
    except (httpx.HTTPError, OSError) as error:
        raise _not_downloaded(file, error) from error
    return data


def _download_patiently(address: str) -> bytes:
    for seconds in _RETRY_SECONDS:
        try:
            return _download(address)
        except (httpx.TransportError, httpx.HTTPStatusError) as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
            if status and status < 500 and status not in (408, 429):
                raise
            logger.warning("The download failed (%s). Trying again in %d s.", status or repr(error), seconds)
        time.sleep(seconds)
    return _download(address)


def _download(address: str) -> bytes:
    data = bytearray()
    with httpx.stream("GET", address, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
        for piece in response.raise_for_status().iter_bytes():
            data += piece
            if len(data) > _MOST_BYTES:
                break
    return bytes(data)


def _not_downloaded(file: Published, cause: object) -> StartupError:
    return StartupError(
        f"The speaker model {file.name} cannot be downloaded ({' '.join(str(cause).split())[:200]}). Fetch "
        f"{SEGMENTATION.address} and {EMBEDDING.address}, put both in one folder, and give that as --speaker-models."
    )
