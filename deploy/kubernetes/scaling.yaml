apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: whisper-trt
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: whisper-trt}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # The streams' load over its limit. scraping.yaml records it, and prometheus-adapter must serve it.
    - type: Pods
      pods:
        metric: {name: whisper_trt_stream_utilization}
        target: {type: AverageValue, averageValue: 600m}
  behavior:
    # Open streams do not move to a new pod, and stopping a pod cuts those that outlast --finish-streams.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
        - {type: Pods, value: 1, periodSeconds: 900}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: whisper-trt
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: whisper-trt}
