"""Decides what the device does next, and who has which of its memory. No tensors and no threads."""
