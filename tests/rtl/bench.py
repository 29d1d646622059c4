"""cocotb tests. test_cocotb.py runs each on the designs that it suits."""

import json
import os
import random
from collections.abc import Iterator
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import (
    AxiBurstType,
    AxiBus,
    AxiMaster,
    AxiResp,
    AxiSlaveWrite,
    AxiStreamBus,
    AxiStreamFrame,
    AxiStreamSink,
    AxiStreamSource,
    AxiWriteBus,
)
from cocotbext.pcie.core import Device, MemoryEndpoint, RootComplex
from cocotbext.pcie.core.caps import MsiCapability

from host import Host
from tools import ROOT
from wire import NUMBERS, RING, Link, words

PARAMETERS = json.loads(os.environ["DATAFLAG_PARAMETERS"])
LINK = Link(*(PARAMETERS[name] for name in ("PROTOCOL", "SLOTS", "SLOT_SIZE", "START_EPOCH", "EPOCH_BITS")))
INBOX_SIZE = -(-(RING + sum(LINK.strides()) * LINK.slots) // 512) * 512
# The host's inbox straddles 4 GiB, so that bursts meet a 4 KiB boundary and the address a carry.
ADDRESS = (2 << 32) - 1024


class Memory:
    """The host's inbox, as the target of an AXI slave. It records writes elsewhere."""

    def __init__(self) -> None:
        self.data = bytearray(INBOX_SIZE)
        self.writes = 0
        self.strays: list[int] = []
        self.broken = False

    async def write(self, address: int, data: bytes) -> None:
        if self.broken:
            raise OSError("the bus is down")
        self.writes += 1
        if ADDRESS <= address <= ADDRESS + INBOX_SIZE - len(data):
            self.data[address - ADDRESS : address - ADDRESS + len(data)] = data
        else:
            self.strays.append(address)


def pauses() -> Iterator[bool]:
    """Stretches of full speed, of random stalls, and of none at all."""
    while True:
        chance = random.choice([0, 0.3, 0.7, 1])
        for _ in range(random.randrange(30)):
            yield random.random() < chance


async def reset(dut: Any) -> None:
    dut.rst.value = 1
    await ClockCycles(dut.clk, 4)
    dut.rst.value = 0


class Bench:
    """`dataflag_core` between cocotbext-axi's models."""

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        Clock(dut.clk, 8, "ns").start(start_high=False)
        for port in dut.close, dut.abort, dut.abort_code, dut.irq_ack:
            port.value = 0
        self.memory = Memory()
        self.master = AxiMaster(AxiBus.from_prefix(dut, "s_axi"), dut.clk, dut.rst)
        self.slave = AxiSlaveWrite(AxiWriteBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, target=self.memory)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)
        self.host = Host(dut.clk, LINK, self.memory.data, self.write, self.read)

    async def write(self, offset: int, data: bytes) -> None:
        narrow = len(data) <= 64 and random.random() < 0.2
        assert (await self.master.write(offset, data, size=2 if narrow else None)).resp == AxiResp.OKAY

    async def read(self, offset: int, size: int) -> bytes:
        return bytes((await self.master.read(offset, size)).data)

    async def start(self) -> None:
        await reset(self.dut)
        await self.host.offer(ADDRESS)

    async def attach(self, atomic: int = 4, order: str = "ordered") -> None:
        await self.host.attach(atomic, order)
        await self.host.until(lambda: self.dut.up.value, "up")

    def press(self, pressing: bool) -> None:
        write, read, slave = self.master.write_if, self.master.read_if, self.slave
        channels = [write.aw_channel, write.w_channel, write.b_channel, read.ar_channel, read.r_channel]
        for channel in [*channels, slave.aw_channel, slave.w_channel, slave.b_channel, self.source, self.sink]:
            channel.set_pause_generator(pauses() if pressing else None)
            channel.pause = False

    async def send(self, message: bytes) -> None:
        await self.source.send(AxiStreamFrame(message) if message else AxiStreamFrame(b"\0", tkeep=[0]))

    async def receive(self, cut: bool = False) -> bytes:
        await self.host.until(lambda: not self.sink.empty(), "a frame")
        frame = await self.sink.recv(compact=False)
        assert frame.tkeep == sorted(frame.tkeep, reverse=True)
        assert frame.tuser[-1] == cut
        return bytes(frame.tdata[: sum(frame.tkeep)])

    async def fault(self) -> int:
        await self.host.until(lambda: not self.dut.up.value, "the session to end")
        await ClockCycles(self.dut.clk, 700)
        return await self.host.get(NUMBERS["LINK_RECEIVER"] + NUMBERS["LINK_FAULT"])


@cocotb.test()
async def vectors(dut: Any) -> None:
    """Each vector of this protocol, slot size and epoch, in both directions."""
    bench = Bench(dut)
    await bench.start()
    checked = 0
    for vector in (ROOT / "tests/vectors/slots.txt").read_text().split("\nvector ")[1:]:
        title, *lines = (line.split() for line in vector.strip().splitlines())
        protocol, atomic, order, slot_size, epoch, length = title
        if (protocol, int(slot_size), int(epoch)) != (LINK.protocol, LINK.slot_size, LINK.start_epoch):
            continue
        given = [bytes.fromhex(line[1]) for line in lines if line[0] == "payload"]
        message = given[0] if given else bytes((7 * i + 1) % 256 for i in range(int(length)))
        pieces = [(RING + int(line[1]), bytes.fromhex(line[2])) for line in lines if line[0] == "at"]
        await bench.attach(int(atomic), order)
        await bench.send(message)
        await bench.host.expect_pieces(pieces)
        assert bench.sink.empty()
        await bench.host.send_pieces(pieces)
        assert await bench.receive() == message
        checked += 1
    assert checked and not bench.memory.strays


@cocotb.test()
async def traffic(dut: Any) -> None:
    """Both directions at once, with every channel stalling at random, across a wrap of the epochs."""
    bench = Bench(dut)
    host = bench.host
    await bench.start()
    await bench.attach()
    lengths = [0, 1, LINK.slot_size, 56, 480, 512, *(random.randrange(200) for _ in range(4))]
    inward, outward = ([random.randbytes(min(length, LINK.slot_size)) for length in lengths] for _ in range(2))
    # The first mask of `sentinel` would hide this.
    outward[5] = words(NUMBERS["SLOT_SENTINEL_FIRST_MASK"]) * (len(outward[5]) // 4)

    async def send_inward() -> None:
        for message in inward:
            pieces = LINK.encode(host.sent, message)
            await host.send_pieces(random.sample(pieces, len(pieces)) if LINK.protocol not in ("signal", "sentinel") else pieces)
            assert await host.get(NUMBERS["HEADER_MAGIC"]) == NUMBERS["HEADER_MAGIC_WORD"]

    bench.press(True)
    sending = cocotb.start_soon(send_inward())
    for message in outward:
        await bench.send(message)
    for message in outward:
        await host.expect(message)
    for message in inward:
        assert await bench.receive() == message
    await sending
    await host.until(lambda: host.credit() == len(inward), "the last credit")
    assert not bench.memory.strays


@cocotb.test()
async def endings(dut: Any) -> None:
    """Frames and offers that are refused, and each way for a session to end. It needs a flagged protocol."""
    bench = Bench(dut)
    host = bench.host
    await reset(dut)
    await host.offer(ADDRESS + 4)
    await ClockCycles(dut.clk, 300)
    assert await host.get(NUMBERS["ADDRESS_SEEN"]) == host.offer_check and bench.memory.writes == 0
    await host.offer(ADDRESS, size=512)
    await host.until(lambda: host.word("REFUSAL_CHECK"), "a refusal of an inbox that is too small")
    assert host.word("ADDRESS_ACK") == host.offer_check and host.word("LINK_HELLO") == 0
    assert (await bench.master.write(0, bytes(256), burst=AxiBurstType.FIXED)).resp == AxiResp.SLVERR
    await host.offer(ADDRESS)
    await bench.send(b"before the session")
    await bench.attach()

    await bench.send(bytes(LINK.slot_size + 1))
    await bench.source.send(AxiStreamFrame(b"hole", tkeep=[1, 0, 1, 1]))
    await bench.source.send(AxiStreamFrame(b"cut", tuser=1))
    await bench.send(b"kept")
    for _ in range(3):
        await RisingEdge(dut.dropped)
    await host.expect(b"kept")

    # A restart delivers the blocks that have arrived, as a frame that is cut.
    await host.send_pieces(LINK.encode(0, b"x" * 200)[:2])
    await bench.attach()
    assert await bench.receive(cut=True) == b"x" * 112

    await host.send(b"last")
    await host.put("LINK_CLOSE", host.session + 1)
    await host.until(lambda: dut.peer_closed.value, "peer_closed")
    assert await bench.receive() == b"last"
    await bench.send(b"reply")
    await bench.source.wait()
    dut.close.value = 1
    await host.until(lambda: host.word("LINK_CLOSE") == host.session + 1, "CLOSE")
    await host.expect(b"reply")
    dut.close.value = 0

    dut.abort_code.value = 9
    dut.abort.value = 1
    assert await bench.fault() == 9 << NUMBERS["FAULT_CODE_SHIFT"] | NUMBERS["FAULT_ABORTED"]
    assert host.word("LINK_ABORT") == host.session + 9
    dut.abort.value = 0

    await bench.attach()
    bench.memory.broken = True
    await bench.send(b"lost")
    assert await bench.fault() == NUMBERS["FAULT_LINK_DOWN"]
    bench.memory.broken = False

    # Once the address is withdrawn, neither a frame nor a greeting makes the core write.
    await bench.attach()
    await bench.send(bytes(LINK.slot_size))
    await host.withdraw()
    writes = bench.memory.writes
    await bench.send(b"too late")
    await host.put("LINK_HELLO", 5)
    await ClockCycles(dut.clk, 1500)
    assert bench.memory.writes == writes and not bench.memory.strays


class Card(MemoryEndpoint):  # type: ignore[misc]
    """A PCIe function with `dataflag_echo` behind it: BAR 0 is its inbox, and its master writes host memory."""

    def __init__(self, dut: Any) -> None:
        super().__init__()
        self.dut = dut
        self.master = AxiMaster(AxiBus.from_prefix(dut, "s_axi"), dut.clk, dut.rst)
        AxiSlaveWrite(AxiWriteBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, target=self)
        self.reads = 0
        self.add_prefetchable_mem_region(1 << 16, read=self.read_bar, write=self.master.write)
        self.msi = MsiCapability()
        self.msi.msi_64bit_address_capable = 1
        self.register_capability(self.msi)
        dut.irq_ack.value = 0

    async def read_bar(self, offset: int, size: int) -> bytes:
        self.reads += 1
        return bytes((await self.master.read(offset, size)).data)

    async def write(self, address: int, data: bytes) -> None:
        await self.mem_write(address, data)

    async def forward_interrupts(self) -> None:
        while True:
            await RisingEdge(self.dut.irq_request)
            await self.msi.issue_msi_interrupt(0)
            await RisingEdge(self.dut.clk)
            self.dut.irq_ack.value = 1
            await RisingEdge(self.dut.clk)
            self.dut.irq_ack.value = 0


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def pcie(dut: Any) -> None:
    """A root complex enumerates the card, offers DMA memory, and sleeps on MSI for each reply."""
    Clock(dut.clk, 8, "ns").start(start_high=False)
    card, root = Card(dut), RootComplex()
    root.make_port().connect(Device(card))
    await reset(dut)
    await root.enumerate()
    device = root.find_device(card.pcie_id)
    await device.enable_device()
    await device.set_master()
    assert await device.alloc_irq_vectors(1, 1) == 1
    interrupt = device.msi_vectors[0].event
    cocotb.start_soon(card.forward_interrupts())

    region = root.mem_pool.alloc_region(INBOX_SIZE)
    host = Host(dut.clk, LINK, region.mem, device.bar_window[0].write, device.bar_window[0].read)
    await host.offer(region.get_absolute_address(0))
    await host.attach()
    reads = card.reads
    for length in 0, 56, LINK.slot_size, 3, 300:
        message = random.randbytes(length)
        await host.send(message)
        reply = LINK.encode(host.consumed, message)
        while not all(region.mem[at : at + len(data)] == data for at, data in reply):
            interrupt.clear()
            await interrupt.wait()
        await host.expect(message)
    assert card.reads == reads
    await host.withdraw()
