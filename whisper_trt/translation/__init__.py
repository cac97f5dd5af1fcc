"""Translates finished text, a sentence at a time, through a chat model that the user names."""
