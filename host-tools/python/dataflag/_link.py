"""Opening a link, and its coroutines. The blocking calls are native."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from os import PathLike
from typing import TYPE_CHECKING, Self, TypedDict, TypeVar, Unpack

from . import _native
from ._errors import Closed, Timeout, UsageError

if TYPE_CHECKING:
    from typing_extensions import Buffer

T = TypeVar("T")

# The pause between two tries for what no descriptor reports: a flush, or the rest of a message.
POLL = 0.001


class Options(TypedDict, total=False):
    """The keywords of `open`. Most are the flags of the `dataflag` command."""

    timeout: float | None
    protocol: str | None
    slots: int | None
    slot_size: int | None
    wait: str
    peer_window: str | PathLike[str] | _native.Window | None
    atomic: int | None
    order: str | None
    force_unsound: bool
    provider: str | None
    secret: str | None
    kernel: str | None
    threads: int


class Waiter:
    """Lets tasks wait for one half of a link, in the order in which they came."""

    def __init__(self) -> None:
        self.waker: _native.Waker | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn = asyncio.Lock()

    async def repeat(
        self, attempt: Callable[[], T | None], poll: Callable[[_native.Waker], bool]
    ) -> T:
        """Makes the attempt whenever `poll` says that the half is ready, until it succeeds."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            # A lock belongs to one loop.
            self._loop = loop
            self._turn = asyncio.Lock()
        async with self._turn:
            was_ready = False
            while (result := attempt()) is None:
                if was_ready:
                    await asyncio.sleep(POLL)
                waker = self.waker = self.waker or _native.Waker()
                while not poll(waker):
                    await readable(loop, waker.fileno())
                was_ready = True
            return result


async def readable(loop: asyncio.AbstractEventLoop, descriptor: int) -> None:
    event = asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)


class Link(_native.Link):
    """One end of a link. `open` makes it.

    One thread or task can send while another receives. Cancelling a coroutine loses nothing.
    A `with` block closes it, or aborts it if an exception ends the block.
    """

    def __init__(self, opening: _native.Opening) -> None:
        self._senders = Waiter()
        self._receivers = Waiter()

    async def send_async(self, data: Buffer, timeout: float | None = None) -> None:
        """Like `send`."""
        try:
            async with self._deadline(timeout):
                await self._senders.repeat(lambda: self.try_send(data) or None, self._poll_send)
        except TimeoutError:
            # One last try, whose error says what was awaited.
            self.send(data, 0)

    async def recv_async(self, timeout: float | None = None) -> bytes:
        """Like `recv`."""
        try:
            async with self._deadline(timeout):
                return await self._receivers.repeat(self.try_recv, self._poll_recv)
        except TimeoutError:
            return self.recv(0)

    async def recv_into_async(self, buffer: Buffer, timeout: float | None = None) -> int:
        """Like `recv_into`."""
        try:
            async with self._deadline(timeout):
                return await self._receivers.repeat(
                    lambda: self.try_recv_into(buffer), self._poll_recv
                )
        except TimeoutError:
            return self.recv_into(buffer, 0)

    async def flush_async(self, timeout: float | None = None) -> None:
        """Like `flush`."""
        try:
            async with self._deadline(timeout):
                while not self._try_flush():
                    await asyncio.sleep(POLL)
        except TimeoutError:
            self.flush(0)

    def close(self) -> None:
        """Closes this end. The peer still gets every message, and waits here raise `Closed`."""
        try:
            super().close()
        finally:
            self._wake_tasks()

    def abort(self, code: int = 1) -> None:
        """Closes this end, and makes the peer's calls fail with `code`."""
        try:
            super().abort(code)
        finally:
            self._wake_tasks()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Closed):
            self.close()
        else:
            self.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def __repr__(self) -> str:
        return f"<dataflag.Link in {self.name!r}: {'closed' if self.closed else self.protocol}>"

    def _try_flush(self) -> bool:
        try:
            self.flush(0)
        except Timeout:
            return False
        return True

    def _deadline(self, timeout: float | None) -> asyncio.Timeout:
        seconds = self.timeout if timeout is None else timeout
        if seconds is not None and not seconds >= 0:
            raise UsageError(f"a timeout must be 0 or more seconds, not {seconds}")
        return asyncio.timeout(None if seconds == math.inf else seconds)

    def _wake_tasks(self) -> None:
        for waiter in (self._senders, self._receivers):
            if waiter.waker is not None:
                waiter.waker.wake()


def open(
    window: str | PathLike[str] | _native.Window, side: str = "a", **options: Unpack[Options]
) -> Link:
    """Attaches as `side` of the link in `window`, and waits for the peer.

    A string names a window as on the command line. A file is created if it is missing.
    `timeout`, in seconds, bounds this wait and is the default of the link's calls.
    """
    return Link(_native.Opening(window, side, **options))


async def open_async(
    window: str | PathLike[str] | _native.Window, side: str = "a", **options: Unpack[Options]
) -> Link:
    """Like `open`."""
    opening = _native.Opening(window, side, **options)
    opened: Future[Link] = Future()
    opened.set_running_or_notify_cancel()

    def attach() -> None:
        try:
            opened.set_result(Link(opening))
        except Exception as error:
            opened.set_exception(error)

    # The loop's pool is too small for many ends that each wait for a peer.
    threading.Thread(target=attach, name="dataflag-open", daemon=True).start()
    try:
        return await asyncio.wrap_future(opened)
    finally:
        opening.close()
