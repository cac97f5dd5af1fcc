"""Puts an engine together at start-up, and checks and times it."""
