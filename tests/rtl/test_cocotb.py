"""Runs the cocotb tests of bench.py under Icarus Verilog."""

import json
from pathlib import Path

import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from tools import PROTOCOLS, ROOT, RTL, SOURCES, Parameters, elaborate, icarus, yosys

WIDTHS = [32, 64, 128, 256, 512]
DEFAULTS: Parameters = {"SLOTS": 3, "SLOT_SIZE": 600, "EPOCH_BITS": 3, "START_EPOCH": 4, "OUT_ORDER": "ordered"}


def simulate(test: str, top: str, parameters: Parameters, work: Path, through_yosys: bool = False) -> None:
    sources = [*SOURCES, RTL / "dataflag_echo.sv"]
    if through_yosys:
        yosys(elaborate(top, parameters, sources) + "proc\nopt_clean\nmemory -nomap\nwrite_verilog netlist.v\n", work)
        icarus(top, {}, [work / "netlist.v"], work / "sim.vvp")
    else:
        icarus(top, parameters, sources, work / "sim.vvp")
    environment = {"DATAFLAG_PARAMETERS": json.dumps(parameters), "COCOTB_LOG_LEVEL": "WARNING", "COCOTB_RESOLVE_X": "ONES"}
    results = get_runner("icarus").test(
        "bench", top, hdl_toplevel_lang="verilog", testcase=test, seed=1, build_dir=work, extra_env=environment
    )
    assert get_results(results) == (1, 0)


def vector_designs() -> list[Parameters]:
    """One design for each protocol, slot size and epoch in the vectors. The widths take turns."""
    titles = [
        line.split()[1:] for line in (ROOT / "tests/vectors/slots.txt").read_text().splitlines() if line.startswith("vector ")
    ]
    atomics: dict[tuple[str, int, int], int] = {}
    for protocol, atomic, _, slot_size, epoch, _ in titles:
        if protocol in PROTOCOLS:
            key = (protocol, int(slot_size), int(epoch))
            atomics[key] = max(atomics.get(key, 4), int(atomic))
    return [
        {
            **DEFAULTS,
            "PROTOCOL": protocol,
            "DATA_WIDTH": max(WIDTHS[index % len(WIDTHS)], 8 * atomic if protocol == "sentinel" else 0),
            "SLOTS": 1,
            "SLOT_SIZE": slot_size,
            "EPOCH_BITS": 32,
            "START_EPOCH": epoch,
            "OUT_ATOMIC": atomic,
            "IN_ATOMIC": atomic,
        }
        for index, ((protocol, slot_size, epoch), atomic) in enumerate(atomics.items())
    ]


@pytest.mark.parametrize("design", vector_designs(), ids=lambda design: "{PROTOCOL}-{DATA_WIDTH}-{START_EPOCH}".format(**design))
def test_vectors(design: Parameters, tmp_path: Path) -> None:
    simulate("vectors", "dataflag_core", design, tmp_path)


@pytest.mark.parametrize(("protocol", "width"), list(zip(PROTOCOLS, [128, 256, 128, 64, 128, 64, 256], strict=True)))
def test_traffic_under_back_pressure(protocol: str, width: int, tmp_path: Path) -> None:
    simulate("traffic", "dataflag_core", {**DEFAULTS, "PROTOCOL": protocol, "DATA_WIDTH": width}, tmp_path)


@pytest.mark.parametrize(("protocol", "width"), [("line", 64), ("ll", 64), ("sentinel", 64), ("checksum", 32)])
def test_traffic_as_yosys_reads_the_sources(protocol: str, width: int, tmp_path: Path) -> None:
    simulate("traffic", "dataflag_core", {**DEFAULTS, "PROTOCOL": protocol, "DATA_WIDTH": width}, tmp_path, through_yosys=True)


def test_endings(tmp_path: Path) -> None:
    simulate("endings", "dataflag_core", {**DEFAULTS, "PROTOCOL": "line", "DATA_WIDTH": 128}, tmp_path)


def test_behind_a_pcie_root_complex(tmp_path: Path) -> None:
    simulate("pcie", "dataflag_echo", {**DEFAULTS, "PROTOCOL": "line", "DATA_WIDTH": 256}, tmp_path)
