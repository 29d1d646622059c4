"""The core's latency and throughput in clock cycles, from a simulation of pair.sv."""

from collections import defaultdict
from typing import Any

from tools import BLOCKS, HERE, SOURCES, folder, icarus, run

# A write's response takes 500 ns at 125 MHz, and the write itself half of that.
CLOCK_MHZ = 125
FLIGHT = 31
RESPONSE = 63


def proof_beat(protocol: str, width: int, size: int) -> int:
    """Which beat of a message's writes completes the proof of its first beat of payload."""
    if protocol not in BLOCKS:
        return -1
    block, payload = BLOCKS[protocol]
    last_byte = min(size, width // 8) - 1
    end = (last_byte + 4) // 8 * 16 + 16 if protocol == "ll" else last_byte // payload * block + block
    return (end - 1) // (width // 8)


def share(cycles: list[int]) -> float:
    return round(len(cycles) / (cycles[-1] - cycles[0] + 1), 3)


def cycles(protocol: str, width: int, order: str) -> dict[str, Any]:
    work = folder(f"cycles-{protocol}-{width}-{order}")
    parameters: dict[str, int | str] = {
        "PROTOCOL": protocol,
        "DATA_WIDTH": width,
        "ORDER": order,
        "FLIGHT": FLIGHT,
        "RESPONSE": RESPONSE,
    }
    icarus("pair", parameters, [*SOURCES, HERE / "pair.sv"], work / "sim.vvp")
    result: dict[str, Any] = {"protocol": protocol, "width": width, "order": order, "messages": []}
    for trial in run(["vvp", "-n", work / "sim.vvp"]).split("trial ")[1:]:
        title, *lines = trial.splitlines()
        size, count = map(int, title.split())
        events = defaultdict(list)
        for line in lines:
            name, cycle = line.split()
            events[name].append(int(cycle))
        start = events["in"][0]
        if count > 1:
            # From the last beat of one message to the last beat of the next, once the stream is steady.
            ends = events["out"][len(events["out"]) // count - 1 :: len(events["out"]) // count]
            period = (ends[-1] - ends[1]) / (count - 2)
            result["stream"] = {
                "bytes": size,
                "cycles_a_message": period,
                "beats_used": round(len(events["sent"]) / count / period, 3),
                "beats_used_sending": share(events["sent"]),
                "beats_used_landing": share(events["landed"]),
            }
            continue
        result["messages"].append({
            "bytes": size,
            "beats": len(events["sent"]),
            "last_in": events["in"][-1] - start,
            "first_sent": events["sent"][0] - start,
            "last_sent": events["sent"][-1] - start,
            "last_landed": events["landed"][-1] - start,
            "first_out": events["out"][0] - start,
            "last_out": events["out"][-1] - start,
            "credit_sent": events["credit"][0] - start,
            "proof_to_first_out": events["out"][0] - events["landed"][proof_beat(protocol, width, size)],
        })  # fmt: skip
    return result
