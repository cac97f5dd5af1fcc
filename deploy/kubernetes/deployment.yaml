apiVersion: apps/v1
kind: Deployment
metadata:
  name: whisper-trt
spec:
  # The autoscaler sets `replicas`.
  selector:
    matchLabels: {app.kubernetes.io/name: whisper-trt}
  strategy:
    # A new pod is ready before an old one is stopped, so an upgrade needs a free GPU.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 2400  # A pod may wait for the last one's GPU, and then load.
  template:
    metadata:
      labels: {app.kubernetes.io/name: whisper-trt}
    spec:
      terminationGracePeriodSeconds: 650  # Over preStop, --finish-streams, --drain-timeout and 10 s together.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: whisper-trt
          image: whisper-trt
          # With --device, a pod that sees no GPU fails, and does not run on its CPU.
          args: [--model=turbo, --device=cuda, --keys=/keys/keys.toml, --finish-streams=600, --log-format=json]
          ports:
            - {name: http, containerPort: 9090}
          resources:
            requests: {cpu: "8", memory: 16Gi}
            # The server starts a front end for every 2 cores of this limit.
            limits: {cpu: "8", nvidia.com/gpu: "1"}
          # The probes need no key. With --ssl-certfile, give each `scheme: HTTPS`.
          startupProbe:
            # The port is closed until the model has loaded. The first start also downloads it and builds its engines.
            httpGet: {path: /live, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 240
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              # New calls go on arriving until every node has heard that the pod is stopping.
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: uploads, mountPath: /tmp}
            # The whole folder, since a file that is mounted by subPath never gets the Secret's changes.
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: cache
          persistentVolumeClaim: {claimName: whisper-trt-cache}
        - name: uploads
          emptyDir: {}
        - name: keys
          secret: {secretName: whisper-trt-keys}
