"""The server as a Ray Serve application: `serve run whisper_trt.server.ray_serve:build model=turbo`."""

import argparse
import logging
import os
from typing import Any

from whisper_trt.errors import OptionError, missing_extra
from whisper_trt.flags import engine_options
from whisper_trt.options import EngineOptions, check_number
from whisper_trt.schema import Option, options_of
from whisper_trt.server.flags import server_settings
from whisper_trt.server.settings import ServerSettings

try:
    import ray
    from ray import serve
except ModuleNotFoundError as error:
    raise missing_extra("Ray Serve", "ray") from error

from whisper_trt.cluster.placement import place, usual_front_ends
from whisper_trt.cluster.replica import HARD_STOP_SECONDS, HARD_STOP_VARIABLE, Replica

logger = logging.getLogger(__name__)

_DEPLOYMENT = "whisper-trt"
_PLACING_OPTIONS = {
    "num_replicas",
    "autoscaling_config",
    "ray_actor_options",
    "max_replicas_per_node",
    "placement_group_bundles",
}
_MOST_FRONT_ENDS = 64

# Past its limit, 5 by default, Ray queues a request without a word. The app refuses at once and says why,
# so this is above any limit that the app can be given.
_MOST_OPEN_REQUESTS = 250_000
_HEALTH_CHECK_SECONDS = 1  # A dead replica has the fewest open requests, so it draws new clients until it is noticed.
_SECONDS_TO_CLOSE = 5  # After a drain, for telling the clients that are left.
_SET_ELSEWHERE = {
    **dict.fromkeys(("host", "port", "ssl_certfile", "ssl_keyfile"), "Ray's proxy owns the port: use its http_options"),
    "api_key": "Ray writes an application's arguments to its logs: use the variable WHISPER_TRT_API_KEY",
    "talks": "A talk is kept by one server, and Ray sends each reader to any replica: use `whisper-trt serve --talks`",
}


def build(arguments: dict[str, Any]) -> serve.Application:
    """`arguments` are `replicas`, `front_ends` and the flags of `whisper-trt serve`, such as `max_clients`."""
    parsed = _parse(arguments)
    engine, settings = EngineOptions(**engine_options(parsed)), server_settings(parsed)
    if parsed.replicas is not None:
        check_number("replicas", parsed.replicas, 1, 10_000, whole=True)
    if parsed.front_ends is not None:
        check_number("front_ends", parsed.front_ends, 1, min(_MOST_FRONT_ENDS, settings.expected_streams), whole=True)
    if not ray.is_initialized():  # `serve run` builds first and connects afterwards, too late to count the GPUs.
        os.environ.setdefault(HARD_STOP_VARIABLE, str(HARD_STOP_SECONDS))  # For a cluster that this starts.
        ray.init(namespace="serve")
    placement = place(engine, parsed.replicas)
    front_ends = _count_front_ends(parsed.front_ends, usual_front_ends(placement, settings.max_clients), arguments)
    # While any replica of the old version is left on a GPU, its engine has the memory that the new one needs.
    all_at_once = {"rolling_update_percentage": 1.0} if front_ends > 1 and placement.engine.device == "cuda" else {}
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name=_DEPLOYMENT,
        num_replicas=placement.copies * front_ends,
        ray_actor_options=placement.resources_of_one_in(front_ends),
        max_ongoing_requests=_MOST_OPEN_REQUESTS,
        health_check_period_s=_HEALTH_CHECK_SECONDS,
        graceful_shutdown_timeout_s=settings.finish_streams + settings.drain_timeout + _SECONDS_TO_CLOSE,
        **all_at_once,
    )
    return deployment.bind(placement.engine, settings, front_ends)


def _count_front_ends(asked: int | None, usual: int, arguments: dict[str, Any]) -> int:
    """A file that places the replicas takes each for a whole GPU, and several times as many would never all start."""
    if (front_ends := asked or usual) == 1 or not _PLACING_OPTIONS & (overrides := _overrides(arguments)).keys():
        return front_ends
    if not asked:
        logger.warning("The config file places the replicas, so each GPU has one front end. See front_ends for more.")
        return 1
    if (gpus := overrides.get("ray_actor_options", {}).get("num_gpus") or 0) * asked > 1:
        problem = f"{asked} front ends cannot share a GPU if each has num_gpus: {gpus:g}."
        raise OptionError(f"{problem} Divide it by {asked}, or leave ray_actor_options out.", "front_ends")
    return asked


def _overrides(arguments: dict[str, Any]) -> dict[str, Any]:
    """What the config file sets for the deployment. Ray applies that after the build, and does not pass it in."""
    is_from_file = ray._private.worker.global_worker.mode == ray.WORKER_MODE  # Ray builds those in a task.
    if not (is_from_file and (client := serve.context._get_global_client(raise_if_no_controller_running=False))):
        return {}
    configs = [each.get("deployed_app_config") or {} for each in client.get_serve_details()["applications"].values()]
    ours = [each for config in configs if config.get("args", {}) == arguments for each in config.get("deployments", ())]
    return {name: value for each in ours if each["name"] == _DEPLOYMENT for name, value in each.items()}


def _parse(arguments: dict[str, Any]) -> argparse.Namespace:
    """As the command's flags would be. `serve run` gives every value as text, and a config file gives any type."""
    known = dict(options_of(EngineOptions, ServerSettings))
    known["add_model"] = known.pop("add_models")  # The flag's name.
    known |= {name: Option(name=name, kind=int) for name in ("replicas", "front_ends")}
    known |= {name: Option(name=name, repeated=True) for name in ("hotwords_file", "replace_file")}
    parsed = argparse.Namespace(**dict.fromkeys(known))
    for key, value in arguments.items():
        name = key.replace("-", "_")
        if name in _SET_ELSEWHERE:
            raise OptionError(f"{name} cannot be set here. {_SET_ELSEWHERE[name]}.", name)
        if name not in known:
            names = ", ".join(sorted(known.keys() - _SET_ELSEWHERE.keys()))
            raise OptionError(f"There is no setting {key!r}. There are: {names}.", name)
        if value is None:
            raise OptionError(f"{name} has no value.", name)
        if name == "add_model" and isinstance(value, dict):
            value = [f"{alias}={model}" for alias, model in value.items()]
        if name == "hotwords" and isinstance(value, list):  # Its terms are not split, as a flag's text would be.
            value = [value]
        elif name.endswith("_file") and isinstance(value, list):
            value = list(map(str, value))
        elif not (known[name].repeated and isinstance(value, list | dict)):
            value = known[name].from_texts([",".join(map(str, value)) if isinstance(value, list) else str(value)])
        setattr(parsed, known[name].name, value)
    return parsed
