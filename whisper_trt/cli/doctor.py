"""`whisper-trt doctor`: the checks that `serve` runs, each with what it found and its fix."""

import argparse
import json
from dataclasses import asdict

from whisper_trt.flags import engine_options
from whisper_trt.options import BACKENDS, PRECISIONS, EngineOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--device", help="check for this device: auto, cpu, cuda, cuda:N, a list or all (default: auto)"
    )
    parser.add_argument("--backend", choices=BACKENDS, help="check for this back end (default: auto)")
    parser.add_argument("--precision", choices=PRECISIONS, help="check for this precision (default: float16)")


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.startup.checks import examine_each

    report = examine_each(EngineOptions(**engine_options(arguments)))
    device, backend = (None, None) if report.failed else (report.options.device, report.options.backend)
    if arguments.json:
        checks = [asdict(finding) for finding in report.findings]
        print(json.dumps({"ok": not report.failed, "device": device, "backend": backend, "checks": checks}, indent=2))
    else:
        width = max(len(finding.check) for finding in report.findings)
        for finding in report.findings:
            print(f"{finding.status:8} {finding.check:{width}}  {finding.found}")
            if finding.fix:
                print(f"{'':8} {'':{width}}  Fix: {finding.fix}")
        print("\nThe server cannot start." if report.failed else f"\nReady to serve on {device}, back end {backend}.")
    return int(report.failed)
