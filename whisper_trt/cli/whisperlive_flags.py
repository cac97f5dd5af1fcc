"""The flags of WhisperLive's `run_server.py`. Each is honoured, or says what to use instead."""

import argparse
import logging
import os
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import BACKENDS

logger = logging.getLogger(__name__)

_DEFAULT_REST_PORT = 8000
_SWITCH: dict[str, Any] = {"action": "store_true"}
_NOT_NEEDED = {
    "trt_multilingual": "the checkpoint says which languages it knows",
    "trt_py_session": "there is one runtime; choose the back end with --backend",
    "no_single_model": "all clients share the models that --model and --add-model name",
    "batch_inference": "batching is always on",
    "batch_window_ms": "a window joins the running batch at its next step; see --max-batch-size",
}
_REFUSED = {
    "trt_model_path": "TensorRT-LLM engines cannot be loaded. --backend tensorrt --model NAME builds its own",
    "rate_limit_rpm": "there is no limit for each address. Use --max-files, or a reverse proxy's rate limit",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "back end", "WhisperLive's other flags are understood too; see docs/migration.md.", conflict_handler="resolve"
    )
    group.add_argument(
        "--backend",
        "-b",
        choices=(*BACKENDS, "faster_whisper", "openvino"),
        metavar="{" + ",".join(BACKENDS) + "}",
        help="auto times both on this GPU and keeps the faster (default: auto)",
    )

    def add(*names: str, **options: Any) -> None:
        group.add_argument(*names, help=argparse.SUPPRESS, **options)

    add("--max_clients", type=int)
    add("--max_connection_time", type=float, dest="max_stream_seconds")
    add("--batch_max_size", type=int, dest="max_batch_size")
    add("--api_key")
    add("--cors-origins", dest="allowed_origins")
    add("--raw_pcm_input", **_SWITCH)
    add("--faster_whisper_custom_model_path", "-fw")
    add("--cache_path", "-c")
    add("--omp_num_threads", "-omp", type=int)
    add("--enable_rest", **_SWITCH)
    add("--rest_port", type=int)
    add("--metrics_port", type=int)
    add("--trt_model_path", "-trt")
    add("--rate_limit_rpm", type=int)
    add("--trt_multilingual", "-m", **_SWITCH)
    add("--trt_py_session", **_SWITCH)
    add("--no_single_model", "-nsm", **_SWITCH)
    add("--batch_inference", **_SWITCH)
    add("--batch_window_ms", type=int)


def apply(arguments: argparse.Namespace) -> list[int]:
    """Rewrites `arguments` in this server's terms. Gives the further ports to listen on."""
    for name, advice in _REFUSED.items():
        if getattr(arguments, name):
            raise OptionError(f"--{name}: {advice}.")
    for name, reason in _NOT_NEEDED.items():
        if getattr(arguments, name):
            logger.warning("--%s has no effect: %s.", name, reason)
    _choose_model(arguments)
    if arguments.cache_path:
        os.environ["WHISPER_TRT_CACHE"] = os.path.expanduser(arguments.cache_path)
    if arguments.omp_num_threads:
        os.environ["OMP_NUM_THREADS"] = str(arguments.omp_num_threads)
    rest_port = arguments.rest_port or (_DEFAULT_REST_PORT if arguments.enable_rest else None)
    return [port for port in (rest_port, arguments.metrics_port) if port]


def _choose_model(arguments: argparse.Namespace) -> None:
    if arguments.backend == "openvino":
        raise OptionError("There is no OpenVINO back end. Use --backend torch --device cpu.")
    if arguments.backend == "faster_whisper":
        logger.warning("There is no faster_whisper back end, so this is --backend auto.")
        arguments.backend = "auto"
    if path := arguments.faster_whisper_custom_model_path:
        if arguments.model:
            raise OptionError("--faster_whisper_custom_model_path and --model both name a model. Use --model.")
        logger.warning("-fw is read as --model, which needs a Hugging Face checkpoint and not a CTranslate2 one.")
        arguments.model = path
