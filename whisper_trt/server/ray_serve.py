"""The import path that Ray Serve's config files name."""

from whisper_trt.cluster.serve import build

__all__ = ["build"]
