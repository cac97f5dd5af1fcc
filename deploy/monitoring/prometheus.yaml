global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yaml]
scrape_configs:
  - job_name: whisper-trt  # The rules look for this name.
    authorization:
      credentials_file: /etc/prometheus/whisper-trt.key  # From `whisper-trt keys add prometheus --metrics-only`.
    static_configs:
      - targets: ["127.0.0.1:9091", "127.0.0.1:9092"]  # Each server, and not their proxy.
