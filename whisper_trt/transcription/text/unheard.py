"""Speech that has ended up with no text, which is always reported."""

from collections.abc import Sequence

from whisper_trt.results import Loss, Segment


def reportable(stretches: Sequence[Loss], segments: Sequence[Segment]) -> tuple[Loss, ...]:
    """In order, with those that overlap as one. A doubtful sound between the words of one segment is a breath."""
    apart: list[Loss] = []
    for each in sorted(stretches, key=lambda each: each.start):
        if each.kind == "doubtful" and any(own.start <= each.start and each.end <= own.end for own in segments):
            continue
        if apart and each.start < apart[-1].end:
            last = apart.pop()
            each = Loss(each.kind if each.kind == last.kind else "unheard", last.start, max(last.end, each.end))
        apart.append(each)
    return tuple(apart)
