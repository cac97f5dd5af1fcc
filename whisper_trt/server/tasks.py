"""Runs a request's tasks as one. What they await as they clean up is cancelled too, unless anyio shields it."""

import math
from asyncio import CancelledError
from collections.abc import Coroutine
from typing import Any

import anyio.lowlevel


async def run_with_helpers(main: Coroutine[Any, Any, None], *helpers: Coroutine[Any, Any, None]) -> None:
    """Ends when `main` does or when any of them raises, and leaves none running."""
    await run_all(main, *helpers, awaited=1)


async def run_all(*coroutines: Coroutine[Any, Any, None], awaited: int | None = None) -> None:
    """Waits for the first `awaited`, or for all. The first error is raised bare, since the client is told of it."""
    errors: list[BaseException] = []
    unfinished = set(coroutines[:awaited])

    async def run(coroutine: Coroutine[Any, Any, None]) -> None:
        """The group would keep an error or a cancellation in a cycle, and with its traceback the request's audio."""
        try:
            await coroutine
        except BaseException as error:
            if not (isinstance(error, CancelledError) and anyio.current_effective_deadline() == -math.inf):
                errors.append(error)
        unfinished.discard(coroutine)
        if errors or not unfinished:
            group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            for coroutine in coroutines:
                group.start_soon(run, coroutine)
        if errors:
            raise errors[0]
        await anyio.lowlevel.checkpoint_if_cancelled()
    finally:
        errors.clear()
