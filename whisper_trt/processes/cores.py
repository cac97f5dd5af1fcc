"""How many cores this process may use."""

from functools import cache


@cache
def usable_cores(*, physical: bool = False) -> int:
    """Within its affinity, and within its container's CPU limit. `physical` leaves out hyperthreads."""
    import joblib

    return int(joblib.cpu_count(only_physical_cores=physical))
