"""Turns the figures into ratios against the peers, tables and a plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.setting import Figures
from benchmarks.streams import PEER

_UNPRINTED = ("runs", "transcripts")


def ratios(figures: Figures, variant: str) -> dict[str, float | None]:
    """How many times better than the peer. None where the peer held no stream."""
    found: dict[str, float | None] = {}
    for shape, row in figures.get("windows", {}).items():
        if variant in row and "ctranslate2" in row:
            for size in ("batch", "single"):
                key = f"{size}_seconds"
                found[f"{shape.removesuffix('-v3')}_{size}"] = row["ctranslate2"][key] / row[variant][key]
    if {variant, "faster-whisper"} <= (files := figures.get("files", {})).keys():
        found["turbo_files"] = files[variant]["times_real_time"] / files["faster-whisper"]["times_real_time"]
    if {variant, PEER} <= (streams := figures.get("streams", {})).keys():
        peers = streams[PEER]["held_on_lag"]
        found["turbo_streams"] = streams[variant]["held"] / peers if peers else None
    return found


def print_table(title: str, figures: Figures) -> None:
    """A column for each contestant, and a row for each figure."""
    columns = dict(_leaves(figures, ()))
    table = Table("", *columns, title=title, title_justify="left")
    for key in dict.fromkeys(key for column in columns.values() for key in column):
        table.add_row(key, *(Text(_shown(column.get(key, ""))) for column in columns.values()))
    Console(width=max(120, 22 * (len(columns) + 1))).print(table)


def plot_latency(streams: Figures, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = (
        ("final_latency_p95", "End of speech to completed text, 95th percentile", 1.0),
        ("lag_p95", "Lag, 95th percentile", 1.0),
    )
    for axes, (key, title, limit) in zip(figure.subplots(1, 2), panels, strict=True):
        for name, row in streams.items():
            if name != PEER:
                axes.plot(*zip(*((run["streams"], run[key]) for run in row["runs"]), strict=True), "o-", label=name)
        axes.axhline(limit, color="grey", linestyle="--", label="limit")
        axes.set(xlabel="live streams", ylabel="seconds", ylim=(0, None))
        axes.set_title(title, fontsize=10)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def _leaves(figures: Figures, path: tuple[str, ...]) -> Iterator[tuple[str, Figures]]:
    if own := {key: value for key, value in figures.items() if key not in _UNPRINTED and not isinstance(value, dict)}:
        yield " ".join(path), own
    for key, value in figures.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
    for run in figures.get("runs", ()):
        yield f"{' '.join(path)}: {run['streams']}", run


def _shown(value: Any) -> str:
    if value is None:
        return "no figure"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return "; ".join(value) if isinstance(value, list) else str(value)
