"""`whisper-trt mic`."""
