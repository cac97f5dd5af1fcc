"""Deepgram's `/v1/listen`, live and for files, and its `/v2/listen`."""
