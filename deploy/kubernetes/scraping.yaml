# For the Prometheus Operator: the metric that the autoscaler follows.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: whisper-trt
  labels: {release: kube-prometheus-stack}  # Whatever your Prometheus's podMonitorSelector asks for.
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: whisper-trt}
  jobLabel: app.kubernetes.io/name  # The alerts look for the job whisper-trt.
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: whisper-trt-metrics, key: key}  # From `whisper-trt keys add prometheus --metrics-only`.
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: whisper-trt
  labels: {release: kube-prometheus-stack}  # And its ruleSelector.
spec:
  # For the alerts too, put the groups of ../monitoring/rules.yaml in the place of these.
  groups:
    - name: whisper-trt
      rules:
        - record: whisper_trt_stream_utilization
          expr: whisper_trt_stream_load / whisper_trt_max_streams
