"""From a window's tokens to timed segments and words, joined across windows."""
