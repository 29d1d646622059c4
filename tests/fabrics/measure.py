#!/usr/bin/env python3
"""Checks the fabrics against real clocks, and fails if a target is missed. See docs/fabrics.md."""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def run(dataflag: str, *arguments: str) -> Any:
    return json.loads(subprocess.run([dataflag, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def one_way_us(dataflag: str, protocol: str, size: int, fabric: str) -> float:
    """What the model says that one message takes."""
    flags = ["-b", str(size), "-e", str(size), "--protocol", protocol, "--window", "sim:", "--fabric", fabric]
    return float(run(dataflag, "bench", "pingpong", *flags)["results"][0]["time_us"])


def live(dataflag: str) -> Iterator[str]:
    """Pings between two processes that each delay their writes."""
    for latency_us in 100, 300, 1000, 3000, 10_000, 50_000:
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"{folder}/link", "--timeout", "10s", "--fabric", f"latency={latency_us}us"]
            with subprocess.Popen([dataflag, "echo", *flags]):
                median = run(dataflag, "ping", *flags, "-n", str(max(5, 100_000 // latency_us)))["p50_us"] / 2
        error = median / latency_us - 1
        print(f"latency {latency_us} µs: half a round trip takes {median:.1f} µs, {error:+.1%}")
        if abs(error) > 0.1:
            yield f"a latency of {latency_us} µs is missed by more than 10%"


def scale(dataflag: str) -> Iterator[str]:
    """What it costs to model a short all-reduce of 256 ranks."""
    start = time.monotonic()
    run(dataflag, "bench", "all_reduce", "-g", "256", "-e", "8", "--window", "sim:", "--fabric", "ubep")
    seconds = time.monotonic() - start
    mebibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    print(f"256 ranks: {seconds:.1f} s, {mebibytes} MiB")
    if seconds > 30 or mebibytes > 2048:
        yield "256 ranks take more than 30 s or 2 GiB"


def cell(predicted: float, measured: float, digits: int) -> str:
    return f"{measured:.{digits}f} ({predicted / measured - 1:+.0%})"


def rtl(dataflag: str, path: Path) -> Iterator[str]:
    """Predicts the cycles that `tests/rtl/measure --part cycles --json` counted. A cycle is modelled as 1 ns."""
    counted = json.loads(path.read_text())
    last_block = {"ll": 4, "line": 56, "ll128": 120, "tff": 480}

    def on_path(row: dict[str, Any], size: int) -> float:
        flight, response = (counted["path"][key] for key in ("flight_cycles", "response_cycles"))
        fabric = f"latency={flight}ns,fence={response}ns,bandwidth={row['width'] // 8}GB/s,atomic=4,order={row['order']}"
        return 1000 * one_way_us(dataflag, row["protocol"], size, fabric)

    def at_ends(row: dict[str, Any], size: int) -> float:
        """The sender takes in a whole frame first. The receiver gives out what it has a proof for."""
        block = last_block.get(row["protocol"], size)
        return float((size + (size - 1) % block + 1) / (row["width"] // 8))

    # The cores' own pipelines are one constant, which the shortest message of `line` gives.
    line = next(row for row in counted["cycles"] if row["protocol"] == "line")
    first = line["messages"][0]
    pipeline = first["last_out"] - on_path(line, first["bytes"]) - at_ends(line, first["bytes"])
    print(f"Cycles from the first beat in to the last beat out, and the model's error. The pipelines take {pipeline:.0f}.")
    for row in counted["cycles"]:
        name = f"`{row['protocol']}`, {row['order']}"
        cells = []
        for message in row["messages"]:
            size = message["bytes"]
            predicted = on_path(row, size) + at_ends(row, size) + pipeline
            cells.append(cell(predicted, message["last_out"], 0))
            if abs(predicted / message["last_out"] - 1) > 0.25:
                yield f"{name} at {size} B and {row['width']} bits is missed by more than 25%"
        print(f"| {name} | {row['width']} | {' | '.join(cells)} |")


def gpu(dataflag: str, bare: Path, results: Path) -> Iterator[str]:
    """Predicts the JSON of `bench pingpong --window cuda:0` from what tests/gpu/bare.cu printed on that machine."""
    rows = [line.rsplit(maxsplit=2) for line in bare.read_text().splitlines()]
    figures = {name: float(value) for name, value, _ in rows}
    latency = figures["host round trip, one 16 B word, in a ring of 64"] / 2
    fence = figures["GPU store of 16 B and a system fence"]
    # In a round trip each byte is copied four times, one after another.
    copies = [
        "host copy over what the GPU has read",
        "to the GPU, loads of one block",
        "from the GPU, stores of one block",
        "host copy of what the GPU has written",
    ]
    bandwidth = 2 / sum(1 / figures[copy] for copy in copies)
    fabric = f"latency={latency:.0f}ns,fence={fence:.0f}ns,bandwidth={1000 * bandwidth:.0f}MB/s"
    print(f"Round trips in µs, and the error of {fabric}.")
    cells = defaultdict(list)
    for row in json.loads(results.read_text())["results"]:
        protocol, size = row["protocol"], row["size"]
        if protocol != "launch":
            predicted = one_way_us(dataflag, protocol, size, fabric)
            cells[protocol].append(cell(2 * predicted, 2 * row["time_us"], 2))
            if abs(predicted / row["time_us"] - 1) > 0.25:
                yield f"{protocol} at {size} B is missed by more than 25%"
    for protocol, row_cells in cells.items():
        print(f"| `{protocol}` | {' | '.join(row_cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataflag", help="the command")
    parts = parser.add_subparsers(required=True)
    for check, files in (live, []), (scale, []), (rtl, ["path"]), (gpu, ["bare", "results"]):
        part = parts.add_parser(check.__name__, help=check.__doc__)
        part.set_defaults(check=check)
        for file in files:
            part.add_argument(file, type=Path)
    options = vars(parser.parse_args())
    if misses := list(options.pop("check")(**options)):
        raise SystemExit("\n".join(f"error: {miss}" for miss in misses))


if __name__ == "__main__":
    main()
