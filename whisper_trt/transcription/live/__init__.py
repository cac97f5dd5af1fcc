"""A live stream: its policy, its tasks and its events."""
