"""`whisper-trt transcribe`: many files at once."""
