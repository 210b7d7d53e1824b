"""What every route works with."""

import asyncio
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import Depends
from pydantic import BaseModel
from starlette.requests import ClientDisconnect, HTTPConnection

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import Refused
from talkwire_tools.web.access import Access
from talkwire_tools.web.calls.events import CallEvents
from talkwire_tools.web.uploads import Uploads

Result = TypeVar("Result")
_ANSWER_S = 5


@dataclass(frozen=True)
class Bridge:
    daemon: AsyncClient
    requests: AsyncClient
    """A second connection, for requests about speakers, so that no live audio waits behind their clips."""
    store: Path | None
    """That of a private daemon."""
    access: Access
    uploads: Uploads
    calls: CallEvents
    timeout_s: float
    """How long a peer may stall."""


async def _bridge(connection: HTTPConnection) -> Bridge:
    return connection.app.state.bridge


TheBridge = Annotated[Bridge, Depends(_bridge)]


class Options(BaseModel, extra="forbid"):
    """The query of a request. A mistyped option is an error."""


async def promptly(answer: Awaitable[Result]) -> Result:
    """For what a daemon answers at once. The client would wait for it to be started again."""
    try:
        return await asyncio.wait_for(answer, _ANSWER_S)
    except TimeoutError:
        raise Refused("unavailable", f"the daemon has not answered for {_ANSWER_S} s") from None


async def first_of(*jobs: Coroutine[Any, Any, Any]) -> Any:
    """The outcome of whichever ends first. The others are cancelled."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def while_connected(connection: Any, job: Coroutine[Any, Any, Result]) -> Result:
    """Does `job` for a request or a WebSocket that has no more to say, unless its peer leaves first."""

    async def departure() -> None:
        while not (await connection.receive())["type"].endswith(".disconnect"):
            pass
        raise ClientDisconnect

    return await first_of(job, departure())
