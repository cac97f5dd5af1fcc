"""`whisper-trt build`: TensorRT engines ahead of time, for the GPU that is present or for another."""

import argparse
import logging
import re
from pathlib import Path

from whisper_trt.errors import OptionError, StartupError
from whisper_trt.flags import engine_options
from whisper_trt.options import MAX_BATCH_SIZE, EngineOptions

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default="turbo", help="short name, Hugging Face id or folder (default: turbo)")
    add("--lora", metavar="DIR", help="a PEFT adapter to merge into the weights")
    add("--output", type=Path, metavar="DIR", help="a folder to run with --engine-dir (default: the cache)")
    add("--max-batch-size", type=int, metavar="N", help=f"with --output, windows at once (default: {MAX_BATCH_SIZE})")
    target = parser.add_mutually_exclusive_group().add_argument
    target("--device", help="build for these GPUs: cuda, cuda:N, a list or all (default: cuda)")
    target("--compute-capability", metavar="X.Y", help="build for such a GPU, 7.5 for a T4; needs no GPU")


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.startup.packages import torch_build

    torch_build()  # Refuses an installation of the clients alone.
    options = EngineOptions(**engine_options(arguments), backend="tensorrt")
    if (given := arguments.compute_capability) is not None:
        _build(arguments, options, _parse_capability(given))
        return 0
    kinds = _one_of_each_kind(options)
    if len(kinds) > 1 and arguments.output:
        devices = " and ".join(each.device for each in kinds)
        raise OptionError(f"--output holds the engines of one kind of GPU, and {devices} differ.", "output")
    for each in kinds:
        _build(arguments, each, _present_capability(each))
    return 0


def _build(arguments: argparse.Namespace, options: EngineOptions, capability: tuple[int, int]) -> None:
    limit = options.max_batch_size or MAX_BATCH_SIZE
    if limit != MAX_BATCH_SIZE and not arguments.output:
        logger.warning("Cached engines take any batch up to %d. --max-batch-size needs --output.", MAX_BATCH_SIZE)
        limit = MAX_BATCH_SIZE

    from whisper_trt.engine.backends.tensorrt.flavour import load_flavour
    from whisper_trt.engine.backends.tensorrt.store import PARTS, EngineStore
    from whisper_trt.model.checkpoint import load_checkpoint

    flavour = load_flavour()
    builder = flavour.checked(flavour.trt.Builder(flavour.log), "start its builder")
    flavour.target(builder.create_builder_config(), capability)  # Refuses an impossible GPU before the download.
    store = EngineStore(load_checkpoint(arguments.model, options.lora), flavour, capability, given=arguments.output)
    try:
        for part in PARTS:
            store.ensure(part, limit)
    except OSError as error:
        elsewhere = "choose another --output" if arguments.output else "set WHISPER_TRT_CACHE to a writable folder"
        raise StartupError(
            f"The engines cannot be written to {store.folder} ({error.strerror}). Free some space, or {elsewhere}."
        ) from error
    logger.info("The engines of %s for compute capability %d.%d are ready in:", arguments.model, *capability)
    print(store.folder)


def _parse_capability(text: str) -> tuple[int, int]:
    from whisper_trt.startup.requirements import OLDEST_CAPABILITY

    match = re.fullmatch(r"(?:sm_?)?(\d\d?)\.?(\d)", text.lower())
    if not match or (capability := (int(match[1]), int(match[2]))) < OLDEST_CAPABILITY:
        raise OptionError(
            f"--compute-capability must be 7.5 or above, such as 8.9, not {text!r}.", "compute_capability"
        )
    return capability


def _one_of_each_kind(options: EngineOptions) -> list[EngineOptions]:
    """Cards of one model share their engines."""
    from whisper_trt.startup.devices import each_device, is_on_gpu
    from whisper_trt.startup.driver import find_gpu

    if not is_on_gpu(options):
        raise StartupError("There is no GPU to build for. Name one with --compute-capability, such as 7.5 for a T4.")
    kinds: dict[object, EngineOptions] = {}
    for each in each_device(options):
        gpu = find_gpu(int(each.device.partition(":")[2] or 0))
        kinds.setdefault(gpu and (gpu.name, gpu.capability), each)
    return list(kinds.values())


def _present_capability(options: EngineOptions) -> tuple[int, int]:
    from whisper_trt.startup import prepare

    device = prepare(options).device

    import torch

    torch.cuda.set_device(device)
    return torch.cuda.get_device_capability()
