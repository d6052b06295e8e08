"""How coroutines wait for each other."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")


async def first_of(*coroutines: Coroutine[Any, Any, T]) -> T:
    """The result or the exception of the first to end. None of the others outlives this call."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def stand_by() -> NoReturn:
    """For one of `first_of`'s coroutines that has done its part, and must not end the others."""
    while True:
        await asyncio.Future()


class Changes:
    """`async for _ in changes` runs at once, and again whenever one has been noted since it last began."""

    def __init__(self) -> None:
        self._noted = asyncio.Event()

    def note(self) -> None:
        self._noted.set()
        self._noted = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[None]:
        while True:
            noted = self._noted
            yield
            await noted.wait()
