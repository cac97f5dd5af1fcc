# For `promtool test rules`.
rule_files: [../../deploy/monitoring/rules.yaml]
tests:
  - name: a healthy server that turns some clients away raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="whisper-trt"}', values: 1x40}
      - {series: whisper_trt_engine_up, values: 1x20 0 1x20}
      - {series: whisper_trt_restarts_total, values: 0x20 1x20}
      - {series: 'whisper_trt_errors_total{code="overloaded"}', values: 0+5x40}
      - {series: whisper_trt_stream_load, values: 60x40}
      - {series: whisper_trt_max_streams, values: 100x40}
      - {series: 'whisper_trt_final_latency_seconds_bucket{le="1.0"}', values: 0+99x40}
      - {series: 'whisper_trt_final_latency_seconds_bucket{le="+Inf"}', values: 0+100x40}
      - {series: whisper_trt_key_file_invalid, values: 0x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}
      - expr: whisper_trt_stream_utilization
        eval_time: 40m
        exp_samples: [{labels: whisper_trt_stream_utilization, value: 0.6}]

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="whisper-trt"}', values: 0x40}
      - {series: whisper_trt_engine_up, values: 0x40}
      - {series: whisper_trt_engine_failed, values: 0x39 1}
      - {series: whisper_trt_restarts_total, values: 0+1x40}
      - {series: 'whisper_trt_errors_total{code="decoding_failed"}', values: 0x35 1x5}
      - {series: whisper_trt_stream_load, values: 95x40}
      - {series: whisper_trt_max_streams, values: 100x40}
      - {series: 'whisper_trt_final_latency_seconds_bucket{le="3.0"}', values: 0+90x40}
      - {series: 'whisper_trt_final_latency_seconds_bucket{le="5.0"}', values: 0+100x40}
      - {series: 'whisper_trt_final_latency_seconds_bucket{le="+Inf"}', values: 0+100x40}
      - {series: whisper_trt_key_file_invalid, values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="WhisperTRTNoServer"}', value: 1}
          - {labels: '{alertname="WhisperTRTServerDown"}', value: 1}
          - {labels: '{alertname="WhisperTRTEngineDown"}', value: 1}
          - {labels: '{alertname="WhisperTRTEngineFailed"}', value: 1}
          - {labels: '{alertname="WhisperTRTRestarting"}', value: 1}
          - {labels: '{alertname="WhisperTRTFailing"}', value: 1}
          - {labels: '{alertname="WhisperTRTNearlyFull"}', value: 1}
          - {labels: '{alertname="WhisperTRTSlow"}', value: 1}
          - {labels: '{alertname="WhisperTRTKeyFileInvalid"}', value: 1}
