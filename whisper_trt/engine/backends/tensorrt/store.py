"""Engines on disk: a folder for the encoder and one for the decoder, each with a manifest."""

import hashlib
import json
import logging
import shlex
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock
from rich.console import Console
from rich.progress import track

from whisper_trt.engine.backends.tensorrt.flavour import Flavour
from whisper_trt.engine.backends.tensorrt.networks import describe_networks, engine_names
from whisper_trt.errors import StartupError
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.options import MAX_BATCH_SIZE, MAX_BEAM_SIZE, cache_folder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Raise it when a network's inputs, outputs or arithmetic change.
PARTS = ("encoder", "decoder")
_MANIFEST = "manifest.json"


class EngineStore:
    """Engines in the cache are built when they are missing or wrong. Those in a `given` folder are only checked."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        flavour: Flavour,
        capability: tuple[int, int],
        *,
        given: Path | None = None,
        cache: Path | None = None,
    ) -> None:
        self.checkpoint, self.flavour = checkpoint, flavour
        self.max_batch_size = MAX_BATCH_SIZE  # Lowered to the limit of each part that is read.
        self.bytes_read = 0  # Nearly all are weights, which TensorRT copies to the GPU.
        self._capability, self._given = capability, given
        self._identity = {
            "format_version": FORMAT_VERSION,
            "weights_hash": checkpoint.weights_hash,
            "tensorrt_flavour": flavour.name,
            "tensorrt_version": flavour.version,
            "compute_capability": "{}.{}".format(*capability),
            **flavour.tuned_for(),
            "precision": "float16",
        }
        # Versions are not in the name, so that after an upgrade the new engines replace the old.
        key = " ".join([checkpoint.weights_hash, flavour.name, str(capability), *flavour.tuned_for().values()])
        entry = hashlib.sha256(key.encode()).hexdigest()[:16]
        self.folder = given or (cache or cache_folder() / "engines") / entry

    def read(self, part: str) -> Iterator[bytes]:
        """The serialised engines, in the order of `engine_names`."""
        if self._given and (difference := self._difference(part)):
            raise StartupError(
                f"The engines in {self.folder / part} cannot be used: {difference}. Build them again with `whisper-trt "
                f"build --model {shlex.quote(self.checkpoint.name)} --output {shlex.quote(str(self.folder))}`, and any "
                "--lora, or leave out --engine-dir to have them built and cached."
            )
        if not self._given:
            self.ensure(part)
        self.max_batch_size = min(self.max_batch_size, self._manifest(part)["limits"]["max_batch_size"])
        for name in engine_names(part, self.checkpoint):
            plan = (self.folder / part / f"{name}.engine").read_bytes()
            self.bytes_read += len(plan)
            yield plan

    def ensure(self, part: str, max_batch_size: int = MAX_BATCH_SIZE) -> None:
        """Builds the part unless it is there and right. Of two processes, one builds and the other waits."""
        self.folder.mkdir(parents=True, exist_ok=True)
        destination = self.folder / part
        with FileLock(self.folder / f"{part}.lock"):
            difference = self._difference(part)
            if not difference and (limit := self._manifest(part)["limits"]["max_batch_size"]) != max_batch_size:
                difference = f"they were built for a batch of {limit}"
            if not difference:
                return
            if destination.exists():
                if self._given and not (destination / _MANIFEST).exists():
                    raise StartupError(f"{destination} holds something other than engines. Choose another --output.")
                logger.warning("Building the engines in %s again, because %s.", destination, difference)
            unfinished = self.folder / f"{part}.unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            try:
                self._build(part, unfinished, max_batch_size)
                shutil.rmtree(destination, ignore_errors=True)
                unfinished.rename(destination)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)

    def _build(self, part: str, folder: Path, max_batch_size: int) -> None:
        names, began = engine_names(part, self.checkpoint), time.monotonic()
        logger.info("Building %d %s engines with %s.", len(names), part, self.flavour.title)
        networks = describe_networks(part, self.checkpoint, self.flavour, max_batch_size)
        console, files = Console(stderr=True), {}
        shown = track(names, f"Building the {part}", console=console, transient=True, disable=not console.is_terminal)
        for name, network in zip(shown, networks, strict=True):
            plan = network.build(self._capability)
            (folder / f"{name}.engine").write_bytes(plan)
            files[name] = {"bytes": plan.nbytes, "crc32": zlib.crc32(plan)}
        limits = {"max_batch_size": max_batch_size, "max_beam_size": MAX_BEAM_SIZE}
        (folder / _MANIFEST).write_text(json.dumps({**self._identity, "limits": limits, "engines": files}, indent=2))
        logger.info("Built the %s in %.0f s.", part, time.monotonic() - began)

    def _manifest(self, part: str) -> dict[str, Any]:
        return json.loads((self.folder / part / _MANIFEST).read_bytes())

    def _difference(self, part: str) -> str | None:
        """Why the part on disk is not the one that is needed, if it is not."""
        try:
            manifest = self._manifest(part)
            for key, needed in self._identity.items():
                if manifest[key] != needed:
                    return f"their {key} is {manifest[key]}, and this run needs {needed}"
            if not 1 <= manifest["limits"]["max_batch_size"] <= MAX_BATCH_SIZE:
                return "their manifest has an impossible max_batch_size"
            for name in engine_names(part, self.checkpoint):
                recorded, plan = manifest["engines"][name], (self.folder / part / f"{name}.engine").read_bytes()
                if len(plan) != recorded["bytes"]:
                    return f"{name}.engine has {len(plan)} bytes, and should have {recorded['bytes']}"
                if zlib.crc32(plan) != recorded["crc32"]:
                    return f"{name}.engine does not match its checksum"
        except OSError as error:
            return f"{Path(error.filename).name} cannot be read ({error.strerror})"
        except KeyError as error:
            return f"their manifest lacks {error}"
        except (ValueError, TypeError):
            return "their manifest is damaged"
        return None
