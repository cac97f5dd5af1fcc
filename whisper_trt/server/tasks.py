"""Runs a request's tasks as one."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


async def run_with_helpers(main: Coroutine[Any, Any, None], *helpers: Coroutine[Any, Any, None]) -> None:
    """Ends when `main` does or when any of them raises, and leaves none running."""
    await run_all(main, *helpers, awaited=1)


async def run_all(*coroutines: Coroutine[Any, Any, None], awaited: int | None = None) -> None:
    """A TaskGroup would wait for more than the first `awaited`, and would wrap the error that the client is told of."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        while not all(map(asyncio.Task.done, tasks[:awaited])) and not _errors(tasks):
            await asyncio.wait([task for task in tasks if not task.done()], return_when=asyncio.FIRST_COMPLETED)
        if _errors(tasks):
            raise _errors(tasks)[0]
    finally:
        await _cancel_and_forget(tasks)


def _errors(tasks: list[asyncio.Task[None]]) -> list[BaseException]:
    return [error for task in tasks if task.done() and (error := task.exception())]


async def _cancel_and_forget(tasks: list[asyncio.Task[None]]) -> None:
    """An error's traceback holds `run_all`'s frame and this one. If they held the error's task too, the request's audio
    would stay in memory until the next full garbage collection. So no local in either names a task or an error.
    """
    _cancel(tasks)
    try:
        await asyncio.gather(*tasks, return_exceptions=True)  # Cancelled itself, it still waits for them all.
    finally:
        _forget(tasks)


def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()


def _forget(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        if task.cancelled():  # It keeps its error until asked. From Python 3.14 that error's frames refer back to it.
            with suppress(asyncio.CancelledError):
                task.result()
    tasks.clear()
