"""Talks: streams whose text is kept for many readers. One home has the logs, and each front end relays them."""
