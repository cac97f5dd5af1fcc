# WHISPER_TRT_API_KEY=... docker compose --file deploy/compose.yaml up --detach
name: whisper-trt
services:
  whisper-trt:
    build: ..
    gpus:
      - count: 1  # For more, raise this and add `command: [--device=all]`.
    ports: ["9090:9090"]
    environment:
      WHISPER_TRT_API_KEY: ${WHISPER_TRT_API_KEY:?set it to the key that clients must send}
    volumes: ["cache:/cache"]
    restart: unless-stopped
    stop_grace_period: 40s
volumes:
  cache:
