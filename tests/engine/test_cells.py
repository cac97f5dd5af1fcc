from hypothesis import given
from hypothesis import strategies as st

from tests.model.properties import seeded
from whisper_trt.engine.scheduling.cells import CellPool

SIZE = 40


@seeded
@given(st.lists(st.tuples(st.sampled_from(["reserve", "release"]), st.integers(1, 15)), min_size=10, max_size=40))
def test_runs_never_overlap_are_refused_only_when_none_is_free_and_all_come_back(actions):
    pool, free, reserved = CellPool(SIZE), set(range(SIZE)), []
    for action, number in actions:
        if action == "release" and reserved:
            run = reserved.pop(number % len(reserved))
            pool.release(run.start, len(run))
            free.update(run)
        elif (start := pool.reserve(number)) is None:
            assert not any(free.issuperset(range(first, first + number)) for first in free)
        else:
            reserved.append(range(start, start + number))
            assert free.issuperset(reserved[-1])
            free.difference_update(reserved[-1])

    for run in reserved:
        pool.release(run.start, len(run))
    assert pool.reserve(SIZE) == 0
    assert pool.reserve(1) is None
