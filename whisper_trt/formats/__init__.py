"""A transcript as text, subtitles, a table or JSON. Nothing here imports torch."""
