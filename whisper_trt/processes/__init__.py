"""Child processes, and the messages between them. No torch."""
