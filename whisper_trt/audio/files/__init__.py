"""Reads containers, from a disk or from a live stream, and tells of whatever they lack."""
