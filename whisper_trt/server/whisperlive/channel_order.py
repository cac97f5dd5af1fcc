"""Puts the completed text of split channels in the order of its starts.

Text that has to wait for another channel is shown meanwhile as part of its own channel's partial.
"""

from dataclasses import replace

from whisper_trt.transcription.events import Event, Partial, Text, TurnSettled


class ChannelOrder:
    def __init__(self) -> None:
        self._waiting: list[Text] = []
        self._partials: dict[int, Partial] = {}
        self._shown: dict[int, Partial] = {}

    def note(self, event: Event) -> None:
        if isinstance(event, Partial):
            self._partials[event.channel] = event
        elif isinstance(event, Text | TurnSettled):
            self._partials.pop(event.channel, None)
        if isinstance(event, Text):
            self._waiting = sorted([*self._waiting, event], key=lambda each: each.segment.start)

    def update(self, progress: list[float]) -> tuple[list[Text], list[Partial]]:
        """Both are empty if nothing has changed. A partial with no text withdraws its channel's."""
        completed = []
        while self._waiting:
            first = self._waiting[0]
            if any(first.segment.start > time for channel, time in enumerate(progress) if channel != first.channel):
                break
            completed.append(self._waiting.pop(0))
            self._shown.pop(first.channel, None)
        shown = {channel: each for channel in range(len(progress)) if (each := self._open_text(channel))}
        before, self._shown = self._shown, shown
        if not completed and shown == before:
            return [], []
        withdrawn = [
            Partial(replace(each.segment, text="")) for channel, each in before.items() if channel not in shown
        ]
        return completed, [*shown.values(), *withdrawn]

    def _open_text(self, channel: int) -> Partial | None:
        parts = [each.segment for each in self._waiting if each.channel == channel]
        steady = sum(len(each.text) for each in parts)
        if partial := self._partials.get(channel):
            parts.append(partial.segment)
            steady += partial.steady
        if not parts:
            return None
        text = "".join(each.text for each in parts)
        return Partial(replace(parts[-1], start=parts[0].start, text=text, words=None), steady)
