"""Keeps torch's pool of CPU threads for the engine.

OpenMP starts a pool of workers for every thread that calls torch. Once the workers outnumber the cores, even idle
ones, they sleep between operations and no longer spin, and a decoder step's small operations take three times as long.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")

_changing_default = threading.Lock()


def in_passing_thread(work: Callable[[], Result]) -> Result:
    """The OpenMP pool that `work` starts ends with it."""
    with ThreadPoolExecutor(1, "whisper-trt-passing") as thread:
        return thread.submit(work).result()


def use_one_core() -> None:
    """For the calling thread alone. Torch also takes the count as its default for new threads, so that is put back."""
    with _changing_default:
        default = torch.get_num_threads()
        torch.set_num_threads(1)
        in_passing_thread(lambda: torch.set_num_threads(default))
