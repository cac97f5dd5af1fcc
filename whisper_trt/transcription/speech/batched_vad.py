"""Gathers the live streams' newest audio into batches for the VAD."""

import asyncio
from concurrent.futures import Executor

from whisper_trt.audio.samples import Samples
from whisper_trt.audio.vad import Probabilities, SileroVad, VadState

# A batch costs about the same whatever its size, and takes the interpreter from the engine's thread while it runs.
_REST_SECONDS = 0.020
_LARGE_BATCH = 16  # The process is busy, so time saved matters more than the wait.


class BatchedVad:
    def __init__(self, vad: SileroVad, executor: Executor) -> None:
        self._vad, self._executor = vad, executor
        self._waiting: list[tuple[VadState, Samples, asyncio.Future[Probabilities]]] = []
        self._running: asyncio.Task[None] | None = None

    async def detect(self, state: VadState, samples: Samples) -> Probabilities:
        future: asyncio.Future[Probabilities] = asyncio.get_running_loop().create_future()
        self._waiting.append((state, samples, future))
        self._running = self._running or asyncio.create_task(self._run())
        return await future

    async def _run(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            chunks = [(state, samples) for state, samples, _ in batch]
            detected = asyncio.wrap_future(self._executor.submit(self._vad.detect, chunks))
            await asyncio.wait([detected])
            for index, (_, _, future) in enumerate(batch):
                if future.cancelled():
                    continue
                if error := detected.exception():
                    future.set_exception(error)
                else:
                    future.set_result(detected.result()[index])
            await asyncio.sleep(_REST_SECONDS if len(batch) < _LARGE_BATCH else 2 * _REST_SECONDS)
        self._running = None
