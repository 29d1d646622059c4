#!/usr/bin/env python3
"""Assembles the sequencer's program into a ROM. With --check, fails if the committed ROM differs."""

import re
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "targets/rtl/src"
PROGRAM = SOURCES / "dataflag_program.seq"
ROM = SOURCES / "dataflag_program.sv"
VARIABLES = 32
MULTIPLY_STEPS = 64

TEMPLATE = """\
// The sequencer's ROM, generated from dataflag_program.seq, which explains it. Do not edit:
//     tests/rtl/assemble.py

module dataflag_program #(
{parameters}
) (
    input  logic                                       clk,
    input  logic [         dataflag_isa::PC_WIDTH-1:0] pc,
    output logic [dataflag_isa::INSTRUCTION_WIDTH-1:0] instruction
);
{imports}

  logic [INSTRUCTION_WIDTH-1:0] rom[1 << PC_WIDTH];

  always_ff @(posedge clk) instruction <= rom[pc];

  initial begin
{rows}
  end
endmodule
"""


class Assembler:
    def __init__(self, text: str) -> None:
        self.parameters: list[str] = []
        self.labels: dict[str, int] = {}
        self.variables: dict[str, int] = {}
        self.instructions: list[str] = []
        for line in text.splitlines():
            line = line.split("//")[0].strip()
            if line.startswith("parameter "):
                self.parameters += line.split()[1:]
            elif line.endswith(":"):
                if line[:-1] in self.labels:
                    raise SystemExit(f"error: there are two labels {line}")
                self.labels[line[:-1]] = len(self.instructions)
            elif line:
                self.instructions.append(line)

    def operand(self, text: str) -> tuple[str, str]:
        """Its kind and its value."""
        if text.startswith("["):
            kind, value = self.operand(text[1:-1])
            return f"IN_INBOX | {kind}", value
        if text.startswith("@"):
            return "PORT", text[1:]
        if re.fullmatch(r"[a-z_]+", text):
            if not any(line == f"store {text}" for line in self.instructions):
                raise SystemExit(f"error: nothing stores the variable {text}")
            return "VARIABLE", str(self.variables.setdefault(text, len(self.variables)))
        return "CONSTANT", text

    def row(self, address: int, line: str) -> str:
        operation, _, rest = line.partition(" ")
        operand, _, target = rest.partition(", ")
        if operation in ("jump", "call"):
            operand, target = "", operand
        if operation == "multiply":
            target = str(MULTIPLY_STEPS - 1)
        elif operation == "shift_right":
            target = f"{operand} - 1"
        elif operation == "fill":
            target = f"{target} / 4"
        elif target:
            target = str(self.labels[target])
        kind, value = self.operand(operand or "0")
        return f"    rom[{address}] = {{OP_{operation.upper()}, {kind}, PC_WIDTH'({target or 0}), 32'({value})}};"

    def module(self) -> str:
        rows = "\n".join(self.row(address, line) for address, line in enumerate(self.instructions))
        if len(self.variables) > VARIABLES:
            raise SystemExit(f"error: there are more than {VARIABLES} variables")
        # Yosys cannot import a package, so each name that is used gets a local copy.
        used = set(re.findall(r"\w+", rows)) | {"INSTRUCTION_WIDTH"}
        imports = [
            f"  localparam {kind} {name} = {package}::{name};"
            for package in ("dataflag_isa", "dataflag_wire")
            for kind, name in re.findall(r"localparam (.+?) (\w+) =", (SOURCES / f"{package}.sv").read_text())
            if name in used and name not in self.parameters
        ]
        parameters = ",\n".join(f"    parameter logic [31:0] {name} = 0" for name in self.parameters)
        return TEMPLATE.format(parameters=parameters, imports="\n".join(imports), rows=rows)


def main() -> None:
    module = Assembler(PROGRAM.read_text()).module()
    if sys.argv[1:] != ["--check"]:
        ROM.write_text(module)
    elif ROM.read_text() != module:
        raise SystemExit(f"error: {ROM.name} differs from {PROGRAM.name}. Run: tests/rtl/assemble.py")


if __name__ == "__main__":
    main()
