"""Lays key terms out as the prefix tree that `term_bonus` reads."""

import struct
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

_NODE = struct.Struct("iiiif")  # The columns of `fields.NODE_*`.
NODE_BYTES = _NODE.size


@dataclass(slots=True)
class _Node:
    bonus: float = 0.0
    ending: int = 0
    children: dict[int, "_Node"] = field(default_factory=dict)


def term_tree(terms: Iterable[tuple[Sequence[int], float, int]]) -> bytes:
    """From each term's tokens, the bonus for each of them, and its ending. The root is first, and siblings adjacent."""
    root = _Node()
    for tokens, bonus, ending in terms:
        node = root
        for token in tokens:
            node = node.children.get(token) or node.children.setdefault(token, _Node())
            node.bonus = max(node.bonus, bonus)
        node.ending = max(node.ending, ending)
    packed: list[bytes] = []
    queue = deque([(0, root)])
    while queue:
        token, node = queue.popleft()
        packed.append(_NODE.pack(token, len(packed) + 1 + len(queue), len(node.children), node.ending, node.bonus))
        queue += node.children.items()
    return b"".join(packed)
