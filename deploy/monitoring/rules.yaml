groups:
  - name: whisper-trt
    rules:
      - record: whisper_trt_stream_utilization
        expr: whisper_trt_stream_load / whisper_trt_max_streams

      - alert: WhisperTRTNoServer
        expr: absent(up{job="whisper-trt"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No whisper-trt server answers, or Prometheus's key is refused.

      - alert: WhisperTRTServerDown
        expr: up{job="whisper-trt"} == 0
        for: 20m  # A first start downloads the model and builds its engines.
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: WhisperTRTEngineDown
        expr: whisper_trt_engine_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.device }} of {{ $labels.instance }} takes no work."

      - alert: WhisperTRTEngineFailed
        expr: whisper_trt_engine_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has given up {{ $labels.device }}, and admits fewer streams until it is restarted."

      - alert: WhisperTRTRestarting
        expr: increase(whisper_trt_restarts_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps replacing a process: {{ $labels.process }}. Its log says why."

      - alert: WhisperTRTFailing
        expr: >-
          increase(whisper_trt_errors_total{code=~"decoding_failed|engine_stopped|reader_stopped|no_storage"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} got {{ $labels.code }} in place of their text."

      - alert: WhisperTRTNearlyFull
        expr: sum(whisper_trt_stream_load) / sum(whisper_trt_max_streams) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The servers' streams weigh over 90% of what they admit.

      - alert: WhisperTRTSlow
        expr: histogram_quantile(0.95, rate(whisper_trt_final_latency_seconds_bucket[5m])) > 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, over 5% of completed text is more than 3 s behind the speech."

      - alert: WhisperTRTKeyFileInvalid
        expr: whisper_trt_key_file_invalid == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its key file. Removed keys still work, and it would not restart."
