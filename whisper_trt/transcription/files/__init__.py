"""A recording, cut into windows that are transcribed in parallel."""
