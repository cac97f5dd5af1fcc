"""The headers of an answer whose body has no room for anything but the text."""

import itertools
import json
from collections.abc import Sequence

WARNINGS_HEADER = "X-Transcription-Warnings"
_MOST_HEADER_BYTES = 3000


def text_headers(warnings: Sequence[str]) -> dict[str, str]:
    warned = {WARNINGS_HEADER: _as_header(warnings)} if warnings else {}
    return {"X-Content-Type-Options": "nosniff", **warned}


def _as_header(messages: Sequence[str]) -> str:
    """Proxies refuse a response whose headers pass 4 KB."""
    sizes = itertools.accumulate(len(json.dumps(message)) + 2 for message in messages)
    fitting = sum(size <= _MOST_HEADER_BYTES for size in sizes)
    rest = [f"{len(messages) - fitting} more warnings do not fit here. Ask for the format json."]
    return json.dumps([*messages[:fitting], *rest * (fitting < len(messages))])
