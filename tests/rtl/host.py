"""A host for cocotb tests: side a of a link, over whatever reaches the core's ports."""

import struct
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from cocotb.triggers import ClockCycles

from wire import NUMBERS, ONES, Link, Piece, fold, terms, words


class Host:
    def __init__(
        self,
        clock: Any,
        link: Link,
        inbox: Any,
        write: Callable[[int, bytes], Awaitable[object]],
        read: Callable[[int, int], Awaitable[bytes]],
    ) -> None:
        """`inbox` is the host's own, as bytes that can be sliced. `write` and `read` reach the core's."""
        self.clock = clock
        self.link = link
        self.inbox = inbox
        self.write = write
        self.read = read
        self.nonce = 0x11
        self.digest = self.offer_check = self.session = self.sent = self.consumed = 0

    def word(self, name: str) -> int:
        return int.from_bytes(self.inbox[NUMBERS[name] : NUMBERS[name] + 4], "little")

    async def put(self, name: str, *values: int) -> None:
        await self.write(NUMBERS[name], words(*values))

    async def get(self, offset: int) -> int:
        return int.from_bytes(await self.read(offset, 4), "little")

    async def until(self, condition: Callable[[], object], what: str) -> None:
        for _ in range(5000):
            if condition():
                return
            await ClockCycles(self.clock, 16)
        raise AssertionError(f"gave up waiting for {what}")

    async def offer(self, address: int, size: int | None = None) -> None:
        header = struct.unpack("<16I", await self.read(0, 64))
        self.digest = fold(header[0], *header[2:15])
        assert header[15] == fold(self.digest, header[1])
        offer = [address & ONES, address >> 32, size or header[8], self.offer_check + 7 & ONES]
        self.offer_check = fold(NUMBERS["ADDRESS_SEED"], *offer)
        await self.put("ADDRESS_LOW", *offer, self.offer_check)

    async def withdraw(self) -> None:
        await self.put("ADDRESS_CHECK", ~self.offer_check)
        await self.until(lambda: self.word("ADDRESS_ACK") == self.offer_check ^ ONES, "the address to be given back")

    async def attach(self, atomic: int = 4, order: str = "ordered") -> None:
        """Runs the handshake. The core must have greeted, or be in a session."""
        self.nonce += 1
        own = terms(atomic, order)
        await self.put("LINK_HELLO", self.nonce, own, 0, 0)
        await self.until(lambda: self.word("LINK_ECHO") == self.nonce, "the core's answer")
        hello = self.word("LINK_HELLO")
        session = fold(self.digest, fold(self.nonce, own), fold(hello, self.word("LINK_TERMS")))
        self.session = session >> 2 | 1 << NUMBERS["LINK_MARK_SHIFT"]
        await self.put("LINK_ECHO", hello, self.session)
        if order == "none":
            size = sum(self.link.strides()) * self.link.slots + NUMBERS["LINK_RING"] - NUMBERS["LINK_CREDIT"]
            await self.put("LINK_CREDIT", *[self.session] * (size // 4))
        await self.until(lambda: self.word("LINK_READY") == self.session, "READY")
        self.inbox[NUMBERS["LINK_CREDIT"] : len(self.inbox)] = b"\xee" * (len(self.inbox) - NUMBERS["LINK_CREDIT"])
        self.sent = self.consumed = 0
        await self.put("LINK_READY", self.session, 0, 0)

    def credit(self) -> int:
        count = self.word("LINK_CREDIT") - self.session
        return count if 0 <= count <= self.sent else 0

    async def send_pieces(self, pieces: Iterable[Piece]) -> None:
        await self.until(lambda: self.sent - self.credit() < self.link.slots, "credit")
        self.sent += 1
        for offset, data in pieces:
            await self.write(offset, data)

    async def send(self, message: bytes) -> None:
        await self.send_pieces(self.link.encode(self.sent, message))

    async def expect_pieces(self, pieces: list[Piece]) -> None:
        """Waits for exactly these bytes, checks that no other byte of their slot was written, and gives credit."""
        await self.until(lambda: all(self.inbox[at : at + len(data)] == data for at, data in pieces), f"message {self.consumed}")
        for at, data in pieces:
            self.inbox[at : at + len(data)] = b"\xee" * len(data)
        body, head = self.link.strides()
        slot = self.consumed % self.link.slots
        for at, size in (slot * body, body), (self.link.slots * body + slot * head, head):
            assert self.inbox[NUMBERS["LINK_RING"] + at : NUMBERS["LINK_RING"] + at + size] == b"\xee" * size
        self.consumed += 1
        await self.put("LINK_CREDIT", self.session + self.consumed)

    async def expect(self, message: bytes) -> None:
        await self.expect_pieces(self.link.encode(self.consumed, message))
