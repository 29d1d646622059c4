"""Measures the core: cycles by simulation, size on xc7, and clock on ECP5. It fails if a target is missed."""

import argparse
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cycles
import synthesis
from tools import BLOCKS, PROTOCOLS

PARTS = ["cycles", "size", "clock"]
Rows = list[dict[str, Any]]


def table(titles: list[str], rows: Iterable[Iterable[object]]) -> None:
    print("\n| " + " | ".join(titles) + " |\n|" + "---|" * len(titles))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")


def show_cycles(rows: Rows) -> None:
    baselines = {row["width"]: row["messages"] for row in rows if row["order"] == "fenced"}

    def cells(row: dict[str, Any]) -> Iterator[object]:
        yield from (f"`{row['protocol']}`, {row['order']}", row["width"])
        for message, baseline in zip(row["messages"], baselines[row["width"]], strict=True):
            yield f"{message['last_out']} ({baseline['last_out'] - message['last_out']:+})"
        yield max(message["proof_to_first_out"] for message in row["messages"])
        yield f"{row['stream']['beats_used']:.0%}"

    print("\nCycles from the first beat in to the last beat out, and in brackets those saved over fenced `signal`:")
    sizes = [f"{message['bytes']} B" for message in rows[0]["messages"]]
    table(["protocol", "bits", *sizes, "proof to first beat", "beats used"], map(cells, rows))


def misses(results: dict[str, Any]) -> Iterator[str]:
    for row in results.get("cycles", []):
        name = f"{row['protocol']} at {row['width']} bits"
        if row["protocol"] in BLOCKS and any(message["proof_to_first_out"] > 8 for message in row["messages"]):
            yield f"{name} takes more than 8 cycles from a flag to the first beat"
        if row["protocol"] in ("line", "tff") and row["stream"]["beats_used"] < 0.9:
            yield f"{name} uses less than 90% of the beats"
    for row in results.get("size", []) + results.get("clock", []):
        if (row["protocol"], row["width"]) == ("line", 64) and (row.get("luts", 0) > 2000 or row.get("mhz", 125) < 125):
            yield f"line at 64 bits must take at most 2,000 LUTs and reach 125 MHz: {row}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/rtl/measure", description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--protocol", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--width", nargs="+", type=int, choices=[32, 64, 128, 256, 512], default=[64])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    options = parser.parse_args()
    designs = [(protocol, width) for width in options.width for protocol in options.protocol]

    results: dict[str, Any] = {}
    with ThreadPoolExecutor(options.jobs) as pool:
        if "cycles" in options.part:
            trials = [(*design, "ordered") for design in designs] + [("signal", width, "fenced") for width in options.width]
            results["path"] = {"clock_mhz": cycles.CLOCK_MHZ, "flight_cycles": cycles.FLIGHT, "response_cycles": cycles.RESPONSE}
            results["cycles"] = list(pool.map(lambda trial: cycles.cycles(*trial), trials))
            show_cycles(results["cycles"])
        for part, measure in ("size", synthesis.size), ("clock", synthesis.clock):
            if part in options.part:
                rows = zip(designs, pool.map(measure, *zip(*designs, strict=True)), strict=True)
                results[part] = [{"protocol": protocol, "width": width, **row} for (protocol, width), row in rows]
                table(list(results[part][0]), (row.values() for row in results[part]))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    if missed := list(misses(results)):
        raise SystemExit("\n".join(f"error: {miss}" for miss in missed))


if __name__ == "__main__":
    main()
