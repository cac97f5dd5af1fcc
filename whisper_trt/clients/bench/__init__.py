"""`whisper-trt bench`: a load of live streams, and its score."""
