"""Shows live text: finished lines above a partial on a terminal, and plain lines anywhere else."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from whisper_trt.clients.live_segments import LiveSegment
from whisper_trt.clients.terminal import showing, write_output
from whisper_trt.formats.writers import labelled_line

_METER_CELLS = 24
_QUIETEST_DECIBELS = -60


class Captions:
    def __init__(self, level: Callable[[], float] | None = None) -> None:
        """`level` gives the newest audio's peak, from 0 to 1, for a meter."""
        self._console, self._level = Console(), level
        self._partials: dict[int | None, Text] = {}  # By channel.

    def shown(self) -> AbstractContextManager[None]:
        if not sys.stdout.isatty():
            return nullcontext()
        display = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=15,
            transient=True,
            redirect_stderr=sys.stderr.isatty(),
        )
        return showing(display)

    def add(self, segment: LiveSegment) -> None:
        self._partials = self._partials | {segment.channel: Text() if segment.completed else _partial(segment)}
        if segment.completed and (text := labelled_line(segment)):
            write_output(f"{text}\n")

    def _render(self) -> Group:
        partials = list(filter(None, self._partials.values()))
        rows = max((self._console.height - 2) // max(len(partials), 1), 1)  # The meter and the cursor need one each.
        # Rich would cut off the end of what is too tall, where the newest words are.
        lines = [line for partial in partials for line in partial.wrap(self._console, self._console.width)[-rows:]]
        return Group(Text("\n").join(lines), *([_meter(self._level())] if self._level else []))


def _partial(segment: LiveSegment) -> Text:
    """What may yet change is dim."""
    line = Text(labelled_line(segment))
    line.stylize("dim", start=len(labelled_line(replace(segment, text=segment.steady_text))))
    return line


def _meter(peak: float) -> Text:
    decibels = max(20 * math.log10(peak), _QUIETEST_DECIBELS) if peak > 0 else _QUIETEST_DECIBELS
    lit = min(round(_METER_CELLS * (1 - decibels / _QUIETEST_DECIBELS)), _METER_CELLS)
    bar = ("█" * lit, "red" if peak >= 0.99 else "green"), ("░" * (_METER_CELLS - lit), "dim")
    return Text.assemble(*bar, f" {decibels:3.0f} dB")
