"""Turns a model's name into files on this machine."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import quote

from whisper_trt.errors import StartupError
from whisper_trt.options import downloads_folder

_OPENAI_SIZES = ("tiny", "tiny.en", "base", "base.en", "small", "small.en", "medium", "medium.en")
_DISTILLED = ("distil-small.en", "distil-medium.en", "distil-large-v2", "distil-large-v3", "distil-large-v3.5")
SHORT_NAMES = {
    **{size: f"openai/whisper-{size}" for size in (*_OPENAI_SIZES, "large-v2", "large-v3", "large-v3-turbo")},
    "large-v1": "openai/whisper-large",
    "large": "openai/whisper-large-v3",
    "turbo": "openai/whisper-large-v3-turbo",
    **{name: f"distil-whisper/{name}" for name in _DISTILLED},
}
_destination: ContextVar[Path | None] = ContextVar("destination", default=None)


@contextmanager
def saving_into(folder: Path) -> Iterator[None]:
    """Whatever is downloaded meanwhile goes there as plain files, which unlike the hub's cache can be copied."""
    token = _destination.set(folder)
    try:
        yield
    finally:
        _destination.reset(token)


def _weight_patterns(stem: str) -> list[list[str]]:
    """Whole or in shards, for each format in order of preference. Extra float32 copies match none of them."""
    pickled = "pytorch_model" if stem == "model" else stem
    return [[f"{stem}.safetensors", f"{stem}-*.safetensors"], [f"{pickled}.bin", f"{pickled}-*.bin"]]


def weight_files(folder: Path, stem: str = "model") -> list[Path]:
    for patterns in _weight_patterns(stem):
        if files := sorted(file for pattern in patterns for file in folder.glob(pattern)):
            return files
    return []


def is_distilled_for_english(model: str) -> bool:
    """These kept the tokens of every language, and nothing in their files says that they were taught only English."""
    return Path(model.partition("@")[0]).name.lower() in _DISTILLED


def find_checkpoint(model: str | os.PathLike[str]) -> Path:
    """The folder or .pt file itself, or the hub's cached copy, which is downloaded on first use."""
    name, path = os.fspath(model), Path(os.path.expanduser(model))
    # A folder of something else that happens to be called `base` must not hide the model of that name.
    if name and path.is_dir() and (name not in SHORT_NAMES or (path / "config.json").exists()):
        return path
    if path.suffix == ".pt" and path.is_file():
        return path
    for patterns in _weight_patterns("model"):
        if weight_files(folder := download(name, patterns)):
            return folder
    if (downloads := downloads_folder()) and not _destination.get():  # It has only what a .pt file borrows.
        raise _not_among(downloads, name)
    return folder


def download(name: str, weight_patterns: Sequence[str] = ()) -> Path:
    """The JSON files of `NAME` or `NAME@REVISION`, and the weights that match."""
    short, _, revision = name.partition("@")
    repository = SHORT_NAMES.get(short.lower(), short)
    if repository.count("/") != 1 or repository.startswith((".", "/", "~")) or repository.endswith(".pt"):
        raise StartupError(
            f"The model {name!r} is not a folder, a .pt file, a hub id such as openai/whisper-base, or one of: "
            f"{', '.join(SHORT_NAMES)}."
        )

    place = f"{repository}@{quote(revision, safe='')}" if revision else repository
    if not (destination := _destination.get()) and (downloads := downloads_folder()):
        if not os.path.exists(downloads / place / "config.json"):
            raise _not_among(downloads, name)
        return downloads / place

    from huggingface_hub import errors, snapshot_download

    try:
        with _quiet_if_cached(repository, revision or None, bool(weight_patterns)):
            patterns = ["*.json", *weight_patterns]
            where: dict[str, Any] = {"local_dir": destination / place} if destination else {}
            return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns, **where))
    except errors.GatedRepoError as error:
        raise StartupError(
            f"The model {repository} is gated. Accept its terms at https://huggingface.co/{repository}, and set "
            "HF_TOKEN to an access token of that account."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise StartupError(f"The model {repository} has no branch, tag or commit {revision!r}.") from error
    except Exception as error:  # The hub client passes on the errors of whichever HTTP library its version uses.
        raise StartupError(
            f"The model {repository} cannot be downloaded ({' '.join(str(error).split())[:200]}). Check its name, "
            "the network and the free disk space, or give --model a folder that holds the checkpoint. A private or "
            "gated model needs HF_TOKEN."
        ) from error


def _not_among(downloads: Path, name: str) -> StartupError:
    return StartupError(
        f"The model {name} is not in {downloads}, which WHISPER_TRT_DOWNLOADS names, or cannot be read there. "
        f"Run `whisper-trt download --output {downloads}` with the same model flags, or unset that variable."
    )


@contextmanager
def _quiet_if_cached(repository: str, revision: str | None, needs_weights: bool) -> Iterator[None]:
    """The hub's client draws a progress bar even when it only confirms that the cache is current."""
    from huggingface_hub import try_to_load_from_cache, utils

    config = try_to_load_from_cache(repository, "config.json", revision=revision)
    cached = isinstance(config, str) and (not needs_weights or weight_files(Path(config).parent))
    with ExitStack() as stack:
        if cached and not utils.are_progress_bars_disabled():
            utils.disable_progress_bars()
            stack.callback(utils.enable_progress_bars)
        yield
