"""Deepgram's `/v1/listen`, live and for files."""
