"""Links in an event loop."""

import asyncio
from pathlib import Path

import pytest
from conftest import PATIENCE, Pair, Spawn, python

import dataflag


def test_one_loop_serves_both_ends_of_many_links(tmp_path: Path) -> None:
    messages = [bytes([n]) * n for n in range(50)]

    async def echo(path: Path) -> None:
        async with await dataflag.open_async(path, "b", slots=2, slot_size=64) as link:
            buffer = bytearray(link.capacity)
            for _ in messages:
                await link.send_async(buffer[: await link.recv_into_async(buffer)])

    async def ask(path: Path) -> None:
        async with await dataflag.open_async(path, "a", slots=2, slot_size=64) as link:
            sending = asyncio.gather(*map(link.send_async, messages))
            assert await asyncio.gather(*(link.recv_async() for _ in messages)) == messages
            await sending
            await link.flush_async()

    async def main() -> None:
        ends = [end(tmp_path / str(n)) for n in range(20) for end in (echo, ask)]
        await asyncio.wait_for(asyncio.gather(*ends), PATIENCE)

    asyncio.run(main())


def test_a_timeout_or_a_cancellation_loses_nothing(pair: Pair) -> None:
    a, b = pair

    async def main() -> None:
        with pytest.raises(dataflag.Timeout, match="message"):
            await b.recv_async(0.01)
        waiting = asyncio.create_task(b.recv_async())
        await asyncio.sleep(0.01)
        a.send(b"kept")
        waiting.cancel()
        with pytest.raises(dataflag.Timeout):
            await a.flush_async(0.01)
        assert await b.recv_async() == b"kept"

    # A link can move from loop to loop.
    asyncio.run(main())
    asyncio.run(main())


def test_a_cancelled_open_frees_its_side(path: Path) -> None:
    async def main() -> None:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(dataflag.open_async(path), 0.1)
        with pytest.raises(dataflag.Timeout, match="side b to attach"):
            await dataflag.open_async(path, timeout=0.01)

    asyncio.run(main())


def test_a_task_hears_of_a_close_and_of_a_death(pair: Pair, tmp_path: Path, spawn: Spawn) -> None:
    peer = spawn(*python("dataflag.open(sys.argv[1], 'b').recv()", tmp_path / "other"))

    async def main() -> None:
        loop = asyncio.get_running_loop()
        loop.call_later(0.05, pair[0].close)
        with pytest.raises(dataflag.Closed):
            await pair[0].recv_async()
        link = await dataflag.open_async(tmp_path / "other", timeout=PATIENCE)
        loop.call_later(0.05, peer.kill)
        with pytest.raises(dataflag.PeerError, match="gone"):
            await link.recv_async()

    asyncio.run(main())
