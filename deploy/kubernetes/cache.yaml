# Models, engines and kernels, which a new pod would otherwise fetch and build again.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: whisper-trt-cache
spec:
  # If no storage class can share a volume between nodes, use an emptyDir in the Deployment.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 30Gi}
