# kubectl create secret generic whisper-trt-keys --from-file keys.toml
# kubectl create secret generic whisper-trt-metrics --from-file key=prometheus.key
# kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, cache.yaml, scaling.yaml, scraping.yaml]
images:
  - name: whisper-trt
    newName: registry.example.com/whisper-trt  # Where you pushed the Dockerfile's image.
    newTag: "1"
