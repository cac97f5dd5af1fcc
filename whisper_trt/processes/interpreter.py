"""Settings for the whole Python process, which a command may change and a library may not."""

import gc
import sys


def share_interpreter(*, engine_only: bool = False) -> None:
    """Call it once the model is loaded. The engine's thread and the others then hold each other up less."""
    # By default a thread waits up to 5 ms for the lock, which is several steps. But in a process with no clients it is
    # the engine that would be interrupted, by the threads that read its plans, and the GPU would run dry.
    if not engine_only:
        sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000)  # Requests in flight outlive the usual 700 allocations, and would be walked many times.
    gc.collect()
    gc.freeze()  # A full collection would otherwise walk all of torch's objects, with every stream waiting.
    gc.collect()  # Full collections are spaced by the size of the last one, which must not count the frozen objects.
