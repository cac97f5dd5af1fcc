"""Settings for the whole Python process, which a command may change and a library may not."""

import gc
import sys


def share_interpreter() -> None:
    """Call it once the model is loaded. The engine's thread and the others then hold each other up less."""
    sys.setswitchinterval(0.0005)  # By default the engine waits up to 5 ms for the lock, which is several steps.
    gc.collect()
    gc.freeze()  # A full collection would otherwise walk all of torch's objects, with every stream waiting.
    gc.collect()  # Full collections are spaced by the size of the last one, which must not count the frozen objects.
