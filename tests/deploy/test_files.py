"""Each file of deploy/ passes its own validator, and agrees with the server."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.tools import DEPLOY, run
from tests.scripted import say
from tests.server.clients import HTTP, encoded, upload
from tests.server.test_access import make_certificate
from tests.server.test_command import STICKING_SERVER, launched
from tests.server.test_front_ends import serving
from tests.support import ROOT
from whisper_trt.cli import serve
from whisper_trt.server.process.supervisor import _SECONDS_TO_EXIT
from whisper_trt.server.settings import ServerSettings

MONITORING = DEPLOY / "monitoring"


def dockerfile(instruction):
    return json.loads(re.search(rf"^{instruction} .*?(\[.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])


def seconds_to_stop(flags):
    """The flags must be the server's, too."""
    serve.add_arguments(parser := argparse.ArgumentParser(allow_abbrev=False))
    given = parser.parse_args(flags)
    return (given.finish_streams or 0) + (given.drain_timeout or ServerSettings.drain_timeout) + _SECONDS_TO_EXIT


def dashboard_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    return [target for panel in panels for target in panel["targets"]]


def test_the_systemd_unit(tmp_path):
    unit = (DEPLOY / "whisper-trt.service").read_text()
    settings = dict(re.findall(r"^(\w+)=(.*)", unit, re.MULTILINE))
    program, _, *flags = settings["ExecStart"].split()
    (tmp_path / "whisper-trt.service").write_text(unit.replace(program, sys.executable))
    assert "whisper-trt" not in run("systemd-analyze", "verify", tmp_path / "whisper-trt.service")  # It only warns.
    assert settings["Wants"] == settings["After"] and int(settings["TimeoutStopSec"]) > seconds_to_stop(flags)
    assert settings["OOMPolicy"] == "continue"


def test_compose_needs_a_key_and_comes_back_after_a_reboot():
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config"]
    for no_key in ({}, {"WHISPER_TRT_API_KEY": ""}):
        assert "WHISPER_TRT_API_KEY" in run(*command, env=no_key, succeeds=False)
    service = yaml.safe_load(run(*command, env={"WHISPER_TRT_API_KEY": "secret"}))["services"]["whisper-trt"]
    assert (service["restart"], Path(service["build"]["context"])) == ("unless-stopped", ROOT)
    assert [each["count"] for each in service["gpus"]] == [1]
    assert int(service["stop_grace_period"].removesuffix("s")) > seconds_to_stop(service.get("command", []))


def manifests():
    return {each["kind"]: each for each in yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes"))}


def test_the_autoscalers_metric_is_scraped_from_the_pods_and_recorded():
    specs = {kind: each["spec"] for kind, each in manifests().items()}
    pod, monitor = specs["Deployment"]["template"], specs["PodMonitor"]
    [endpoint], [port] = monitor["podMetricsEndpoints"], pod["spec"]["containers"][0]["ports"]
    assert monitor["selector"]["matchLabels"] == pod["metadata"]["labels"] == {monitor["jobLabel"]: "whisper-trt"}
    assert endpoint["port"] == port["name"] and endpoint["authorization"]["credentials"]
    [rule], [metric] = specs["PrometheusRule"]["groups"][0]["rules"], specs["HorizontalPodAutoscaler"]["metrics"]
    assert rule["record"] == metric["pods"]["metric"]["name"]
    assert rule in yaml.safe_load((MONITORING / "rules.yaml").read_text())["groups"][0]["rules"]


def test_the_kubernetes_manifests():
    by_kind = manifests()
    for kind in by_kind.keys() - {"PodMonitor", "PrometheusRule"}:  # Kubernetes has no schemas for the operator's.
        kubernetes_validate.validate(by_kind[kind], "1.34", strict=True)
    pod = by_kind["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    before_signal = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    flags = dockerfile("ENTRYPOINT")[2:] + container["args"]
    assert pod["terminationGracePeriodSeconds"] > before_signal + seconds_to_stop(flags)


def test_prometheus_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    run("promtool", "check", "config", "--syntax-only", MONITORING / "prometheus.yaml")
    run("promtool", "test", "rules", Path(__file__).with_name("rules_test.yaml"))
    queries = [each["expr"].replace("$__rate_interval", "1m") for each in dashboard_queries()]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "rules.yaml", MONITORING / "rules.yaml")


def test_every_metric_and_label_that_is_named_exists(tmp_path):
    with serving(tmp_path) as server:
        statuses = [upload(server, content).status_code for content in (encoded(say("apple")), b"no audio")]
        families = text_string_to_metric_families(HTTP.get(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    labels = {sample.name: {"instance", *sample.labels} for sample in samples}
    rules = yaml.safe_load((MONITORING / "rules.yaml").read_text())["groups"][0]["rules"]
    everything = "".join(path.read_text() for path in DEPLOY.rglob("*") if path.is_file())
    recorded = {rule["record"] for rule in rules if "record" in rule}
    assert statuses == [200, 400] and set(re.findall(r"whisper_trt_\w+", everything)) - set(labels) == recorded
    for text in map(json.dumps, (*rules, *dashboard_queries())):
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", text)))
        named = {*grouped, *re.findall(r"{{(?: \$labels\.)?(\w+)", text), *re.findall(r"(\w+)=~", text)}
        for metric in set(re.findall(r"whisper_trt_\w+", text)) - recorded:
            assert named <= labels[metric], text
    codes = re.search(r'code=~"(.*?)"', everything)[1].split("|")
    assert set(codes) <= {sample.labels.get("code") for sample in samples}


def test_the_images_health_check_finds_any_port_and_tls_and_takes_no_proxy(tmp_path):
    def moved(command):
        return [each.replace("/tmp/whisper-trt.url", str(tmp_path / "url")) for each in command]

    def check():
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), server.url) | {"no_proxy": "", "NO_PROXY": ""}
        command = [sys.executable, *moved(dockerfile("HEALTHCHECK"))[1:]]
        return subprocess.run(command, env=os.environ | proxies, capture_output=True).returncode

    make_certificate(tmp_path)
    flags = [f"--ssl-certfile={tmp_path}/cert.pem", f"--ssl-keyfile={tmp_path}/key.pem", "--api-key=secret"]
    with launched(tmp_path, "-c", STICKING_SERVER, *moved(dockerfile("ENTRYPOINT"))[2:], *flags) as server:
        server.url = (tmp_path / "url").read_text()
        assert server.url.startswith("https://127.0.0.1:") and check() == 0
    assert check() == 1
