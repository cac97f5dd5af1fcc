"""How many cores this process may use."""

from functools import cache


@cache
def usable_cores() -> int:
    """Within its affinity, and within its container's CPU limit."""
    import joblib

    return int(joblib.cpu_count())
