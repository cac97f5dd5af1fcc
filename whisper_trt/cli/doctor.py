"""`whisper-trt doctor`: the checks that `serve` runs, each with what it found and its fix."""

import argparse
import json
from dataclasses import asdict

from whisper_trt.flags import add_flags, engine_options
from whisper_trt.options import EngineOptions
from whisper_trt.schema import options_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    unchecked = options_of(EngineOptions).keys() - {"device", "backend", "precision"}
    add_flags(parser.add_argument_group("what to check for"), EngineOptions, leaving_out=unchecked)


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
