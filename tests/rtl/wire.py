"""The host's side of the wire format, from docs/wire-format.md, with the numbers of the generated package."""

import re
import struct
from dataclasses import dataclass

from tools import BLOCKS, RTL

NUMBERS = {
    name: int(hexadecimal, 16) if hexadecimal else int(decimal)
    for name, hexadecimal, decimal in re.findall(r"(\w+) = (?:32'h(\w+)|(\d+));", (RTL / "src/dataflag_wire.sv").read_text())
}
RING = NUMBERS["LINK_RING"]
SENTINEL = NUMBERS["SLOT_SENTINEL"]
ONES = 0xFFFF_FFFF
ORDERS = {order: NUMBERS[f"TERMS_ORDER_{order.upper()}"] for order in ("none", "fenced", "ordered")}

# Bytes, and their offset in an inbox.
Piece = tuple[int, bytes]


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *(value & ONES for value in values))


def align(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def fold(state: int, *values: int) -> int:
    for value in values:
        state = (state ^ value) * NUMBERS["HEADER_FOLD_FACTOR"] & ONES
        state ^= state >> 15
    return state


def terms(atomic: int, order: str) -> int:
    guarantees = atomic.bit_length() - 3 | ORDERS[order] << NUMBERS["TERMS_ORDER_SHIFT"]
    return 1 << NUMBERS["LINK_MARK_SHIFT"] | guarantees << NUMBERS["TERMS_INBOUND_SHIFT"] | guarantees


def checksum(epoch: int, length: int, first_word: int, batch: bytes) -> bytes:
    seed = fold(NUMBERS["SLOT_CHECKSUM_SEED"], epoch, 0)
    low = high = 0
    for index, word in [(-1, length), *enumerate(struct.unpack(f"<{len(batch) // 4}I", batch), first_word)]:
        key = seed + index * NUMBERS["SLOT_CHECKSUM_KEY_STEP"] & ONES
        x = word ^ key
        x = (x ^ x >> 16) * NUMBERS["SLOT_CHECKSUM_MIX_1"] & ONES
        x = ((x ^ x >> 15) + key) * NUMBERS["SLOT_CHECKSUM_MIX_2"] & ONES
        low = low + (x ^ x >> 16) & ONES
        high = high + (x ^ x >> 16) * x & ONES
    return words(*(half ^ (half in (0, ONES, SENTINEL)) for half in (low, high)))


@dataclass
class Link:
    protocol: str
    slots: int
    slot_size: int
    start_epoch: int
    epoch_bits: int

    def encode(self, number: int, message: bytes) -> list[Piece]:
        """What a sender writes for message `number` in an ordered direction. Each piece ends in its proof."""
        epoch = (self.start_epoch - 1 + number) % ((1 << self.epoch_bits) - 2) + 1
        body_size, head_size = self.strides()
        body = RING + number % self.slots * body_size
        head = RING + self.slots * body_size + number % self.slots * head_size
        length = len(message)
        padded = message.ljust(align(length, 4), b"\0")
        if self.protocol in BLOCKS:
            return [(body + at, block) for at, block in self.blocks(message, epoch)]
        raw = [(body, padded)] if message else []
        if self.protocol == "signal":
            return [*raw, (head + NUMBERS["SLOT_SIGNAL_VALUE"], words(0, length, epoch))]
        if self.protocol == "checksum":
            size = NUMBERS["SLOT_CHECKSUM_BATCH"]
            sums = b"".join(checksum(epoch, length, at // 4, padded[at : at + size]) for at in range(0, length, size))
            return [*raw, (head, checksum(epoch, length, 0, b"") + words(length, epoch) + sums)]
        pieces, masks = [], []
        for at in range(0, length, 512):
            last = int.from_bytes(padded[at + 508 : at + 512], "little")
            mask = NUMBERS["SLOT_SENTINEL_FIRST_MASK"]
            masks.append(mask + (last ^ mask in (0, ONES, SENTINEL)))
            pieces += [(body + at, padded[at : at + 508]), (body + at + 508, words(last ^ masks[-1]))]
        return [*pieces, (head, words(length | NUMBERS["SLOT_SENTINEL_LEN_MARK"], *masks))]

    def blocks(self, message: bytes, epoch: int) -> list[Piece]:
        block, payload = BLOCKS[self.protocol]
        flag = words(len(message), epoch).rjust(32, b"\0")[payload - block :]
        if self.protocol == "ll":
            message = (words(len(message)) + message).ljust(align(len(message) + 4, 8), b"\0")
        starts = range(0, max(len(message), 1), payload)
        return [(at // payload * block, message[at : at + payload].ljust(payload, b"\0") + flag) for at in starts]

    def strides(self) -> tuple[int, int]:
        size = self.slot_size
        if self.protocol in BLOCKS:
            return align(len(self.blocks(bytes(size), 0)) * BLOCKS[self.protocol][0], 64), 0
        if self.protocol == "sentinel":
            return align(size, 512), align(4 + 4 * align(size, 512) // 512, 64)
        return align(size, 64), align(16 + 8 * align(size, 2048) // 2048 * (self.protocol == "checksum"), 64)
