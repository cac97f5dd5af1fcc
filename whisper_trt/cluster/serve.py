"""The server as a Ray Serve application: `serve run whisper_trt.server.ray_serve:build model=turbo`."""

import argparse
from typing import Any

from whisper_trt.errors import OptionError, StartupError
from whisper_trt.flags import add_engine_arguments, engine_options
from whisper_trt.options import EngineOptions, check_number
from whisper_trt.server.flags import add_server_arguments, server_settings

try:
    import ray
    from ray import serve
except ModuleNotFoundError as error:
    raise StartupError("Ray Serve is not installed. Install whisper-trt with its `ray` extra.") from error

from whisper_trt.cluster.placement import place
from whisper_trt.cluster.replica import Replica

# Past its limit, 5 by default, Ray queues a request without a word. The app refuses at once and says why,
# so this is above any limit that the app can be given.
_MOST_OPEN_REQUESTS = 250_000
_HEALTH_CHECK_SECONDS = 1  # A dead replica has the fewest open requests, so it draws new clients until it is noticed.
_SET_ELSEWHERE = {
    **dict.fromkeys(("host", "port", "ssl_certfile", "ssl_keyfile"), "Ray's proxy owns the port: use its http_options"),
    "api_key": "Ray writes an application's arguments to its logs: use the variable WHISPER_TRT_API_KEY",
}


def build(arguments: dict[str, Any]) -> serve.Application:
    """`arguments` are `replicas` and the flags of `whisper-trt serve`, such as `max_clients`."""
    parsed = _parse(arguments)
    engine, settings = EngineOptions(**engine_options(parsed)), server_settings(parsed)
    if parsed.replicas is not None:
        check_number("replicas", parsed.replicas, 1, 10_000)
    if parsed.front_ends is not None:
        check_number("front_ends", parsed.front_ends, 1, 128)
    if not ray.is_initialized():  # `serve run` builds first and connects afterwards, too late to count the GPUs.
        ray.init(namespace="serve")
    placement = place(engine, parsed.replicas)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="whisper-trt",
        num_replicas=placement.copies,
        ray_actor_options=placement.resources,
        max_ongoing_requests=_MOST_OPEN_REQUESTS,
        health_check_period_s=_HEALTH_CHECK_SECONDS,
        graceful_shutdown_timeout_s=settings.finish_streams + settings.drain_timeout,
    )
    return deployment.bind(placement.engine, settings, parsed.front_ends)


def _parse(arguments: dict[str, Any]) -> argparse.Namespace:
    """Through the command's own parser: `serve run` gives every value as text, and a config file gives any type."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, conflict_handler="resolve")
    add_engine_arguments(parser)
    add_server_arguments(parser)
    switches = ("raw_pcm_input", "full_windows", "speakers")
    for switch in switches:
        parser.add_argument("--" + switch.replace("_", "-"), type=str.lower, choices=("true", "false"))
    parser.add_argument("--replicas", type=int)
    parser.add_argument("--front-ends", type=int)
    parsed = parser.parse_args([])
    known = (vars(parsed).keys() - {"add_models"}) | {"add_model"}  # The flag's name, and not its field's.
    for key, value in arguments.items():
        name = key.replace("-", "_")
        if name in _SET_ELSEWHERE:
            raise OptionError(f"{name} cannot be set here. {_SET_ELSEWHERE[name]}.", name)
        if name not in known:
            names = ", ".join(sorted(known - _SET_ELSEWHERE.keys()))
            raise OptionError(f"There is no setting {key!r}. There are: {names}.", name)
        if value is None:
            raise OptionError(f"{name} has no value.", name)
        if name == "hotwords" and isinstance(value, list):  # Its terms are not split, as a flag's text would be.
            parsed.hotwords = [value]
            continue
        if name == "add_model" and isinstance(value, list | dict):
            parsed.add_models = [f"{alias}={value[alias]}" for alias in value] if isinstance(value, dict) else value
            continue
        if name in ("replace", "replace_file", "hotwords_file") and isinstance(value, list | dict):
            setattr(parsed, name, value if name == "replace" else list(map(str, value)))
            continue
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        try:
            parser.parse_args([f"--{name.replace('_', '-')}={text}"], parsed)
        except argparse.ArgumentError as error:
            raise OptionError(f"{name}: {error.message}.", name) from error
    for switch in switches:
        setattr(parsed, switch, getattr(parsed, switch) == "true")
    return parsed
