"""How the models of one device share its time."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whisper_trt.engine.requests import Priority
from whisper_trt.engine.scheduling.turns import LIVE_LEAD_SECONDS, FairQueue


class Model:
    def __init__(self, most_urgent, turn_seconds):
        self.most_urgent, self.turn_seconds = most_urgent, turn_seconds


def run(turns, seconds):
    used = Counter()
    while used.total() < seconds:
        model = turns.choose()
        turns.charge(model, model.turn_seconds)
        used[model] += model.turn_seconds
    return used


@given(st.lists(st.builds(Model, st.sampled_from(Priority), st.floats(0.05, 0.5)), min_size=1, max_size=4))
def test_live_models_get_nine_times_as_long_as_the_others_whatever_their_turns_take(models):
    turns = FairQueue()
    for model in models:
        turns.join(model)
    used, shares = run(turns, 100), [1 if model.most_urgent == Priority.FILE else 9 for model in models]
    assert [used[model] for model in models] == pytest.approx([100 * each / sum(shares) for each in shares], abs=5)
    assert all(used[model] for model in models)


def test_each_burst_of_live_work_goes_first_and_is_not_interrupted():
    turns, files, live = FairQueue(), Model(Priority.FILE, 0.5), Model(Priority.FINAL, 0.01)
    turns.join(files)
    for _ in range(20):
        run(turns, 2)
        turns.join(live)
        assert run(turns, 0.9 * LIVE_LEAD_SECONDS).keys() == {live}
        turns.leave(live)


def test_a_model_saves_up_nothing_while_it_is_idle():
    turns, first, second = FairQueue(), Model(Priority.FILE, 0.1), Model(Priority.FILE, 0.1)
    turns.join(first)
    run(turns, 100)
    turns.join(second)
    assert run(turns, 2)[first] == pytest.approx(1, abs=0.15)
