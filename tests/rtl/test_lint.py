"""Verilator's lint, with every warning."""

import pytest

from tools import HERE, PROTOCOLS, RTL, Parameters, literal, run


def lint(top: str, parameters: Parameters) -> None:
    source = RTL / f"{top}.sv" if top == "dataflag_echo" else HERE / f"{top}.sv"
    settings = [f"-G{name}={literal(value)}" for name, value in parameters.items()]
    assert run(["verilator", "--lint-only", "-Wall", "-F", RTL / "dataflag.f", source, "--top-module", top, *settings]) == ""


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_echo_from_the_smallest_geometry_to_the_largest(protocol: str) -> None:
    for width, slots, slot_size in (32, 1, 1), (64, 4, 1536), (128, 64, 64), (256, 3, 65536), (512, 1, 40):
        lint("dataflag_echo", {"PROTOCOL": protocol, "DATA_WIDTH": width, "SLOTS": slots, "SLOT_SIZE": slot_size})


@pytest.mark.parametrize("top", ["echo_or_sink", "echo_with_fixed_address"])
def test_the_other_top_modules(top: str) -> None:
    lint(top, {})
