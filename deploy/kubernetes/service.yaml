apiVersion: v1
kind: Service
metadata:
  name: whisper-trt
spec:
  selector: {app.kubernetes.io/name: whisper-trt}
  ports:
    - {name: http, port: 9090, targetPort: http}
