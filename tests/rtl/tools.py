"""What the RTL tests share: where the sources are, and how each tool takes parameters."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RTL = ROOT / "targets/rtl"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SOURCES = [RTL / line for line in (RTL / "dataflag.f").read_text().splitlines() if not line.startswith("//")]
PROTOCOLS = ["ll", "line", "ll128", "tff", "sentinel", "checksum", "signal"]
# A flagged protocol's block, and the payload in it.
BLOCKS = {"ll": (8, 4), "line": (64, 56), "ll128": (128, 120), "tff": (512, 480)}

Parameters = Mapping[str, int | str]


def literal(value: int | str) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return str(value) if value < 1 << 31 else f"{32 if value < 1 << 32 else 64}'d{value}"


def folder(name: str) -> Path:
    path = TARGET / "rtl" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def run(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    """The output of a command that must succeed."""
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout[-6000:]}")
    return done.stdout


def elaborate(top: str, parameters: Parameters, sources: Sequence[Path] = SOURCES) -> str:
    """The Yosys commands that read the sources and elaborate `top`."""
    settings = "".join(f" -set {name} {literal(value)}" for name, value in parameters.items())
    return (
        f"read_verilog -defer -sv {' '.join(map(str, sources))}\n"
        + (f"chparam{settings} {top}\n" if settings else "")
        + f"hierarchy -check -top {top}\nrename -top {top}\n"
    )


def yosys(script: str, cwd: Path) -> None:
    (cwd / "script.ys").write_text(script)
    run(["yosys", "-q", "script.ys"], cwd)


def icarus(top: str, parameters: Parameters, sources: Sequence[Path], output: Path) -> None:
    (output.parent / "timescale.f").write_text("+timescale+1ns/1ps\n")
    settings = [f"-P{top}.{name}={literal(value)}" for name, value in parameters.items()]
    run(["iverilog", "-g2012", "-f", output.parent / "timescale.f", "-s", top, *settings, "-o", output, *sources])
