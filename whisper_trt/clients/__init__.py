"""The Python client of a server, and the commands that are built on it. Nothing here imports torch."""
