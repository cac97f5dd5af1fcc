from prometheus_client.core import CounterMetricFamily

from whisper_trt.server.process.messages import MetricsReport
from whisper_trt.server.process.totals import Totals


def test_a_total_does_not_fall_by_rounding_as_front_ends_end():
    totals = Totals()
    for number, seconds in enumerate((0.1, 0.2, 0.3)):
        totals.take(number, MetricsReport([CounterMetricFamily("seconds", "", seconds)]))
    before = totals.gather([])
    for number in (2, 1, 0):
        totals.keep_those_of(number)
        assert totals.gather([]) == before
