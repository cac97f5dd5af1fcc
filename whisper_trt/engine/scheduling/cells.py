"""Hands out runs of the self-attention cache's cells."""

import bisect


class CellPool:
    """A search reserves all that it could need when it is admitted, so none can run out part-way."""

    def __init__(self, size: int) -> None:
        self._free = [(0, size)]  # (start, end), in order, never adjacent.

    def reserve(self, count: int) -> int | None:
        """The first of `count` consecutive cells, or None if no run is long enough."""
        for index, (start, end) in enumerate(self._free):
            if end - start >= count:
                self._free[index : index + 1] = [(start + count, end)] if end - start > count else []
                return start
        return None

    def release(self, start: int, count: int) -> None:
        end = start + count
        index = bisect.bisect(self._free, (start, end))
        if index < len(self._free) and self._free[index][0] == end:
            end = self._free.pop(index)[1]
        if index and self._free[index - 1][1] == start:
            index -= 1
            start = self._free.pop(index)[0]
        self._free.insert(index, (start, end))
