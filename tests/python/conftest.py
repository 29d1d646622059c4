"""What the tests share. tests/suites/python runs them, on an installed wheel."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

import dataflag

ROOT = Path(__file__).resolve().parents[2]
COMMAND = os.environ.get("DATAFLAG", str(ROOT / "target/debug/dataflag"))
# Long enough for a loaded machine. Only a test that fails waits for it.
PATIENCE = 120

Pair = tuple[dataflag.Link, dataflag.Link]
Spawn = Callable[..., "subprocess.Popen[str]"]


def open_pair(window: Any, **options: Any) -> Pair:
    with ThreadPoolExecutor() as pool:
        other = pool.submit(dataflag.open, window, "b", timeout=PATIENCE, **options)
        return dataflag.open(window, "a", timeout=PATIENCE, **options), other.result()


def python(code: str, *arguments: object) -> list[object]:
    return [sys.executable, "-c", f"import dataflag, os, sys, time\n{code}", *arguments]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "window"


@pytest.fixture
def pair(path: Path) -> Iterator[Pair]:
    a, b = open_pair(path, slots=4, slot_size=256)
    yield a, b
    a.close()
    b.close()


@pytest.fixture
def spawn() -> Iterator[Spawn]:
    """Starts processes whose output is piped, and ends them with the test."""
    started: list[subprocess.Popen[str]] = []

    def start(*command: object, **variables: object) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {name: str(value) for name, value in variables.items()},
        )
        started.append(process)
        return process

    yield start
    for process in started:
        # torchrun passes this signal on to its ranks.
        process.terminate()
        process.communicate()


def output_of(process: "subprocess.Popen[str]", status: int = 0) -> str:
    text = process.communicate(timeout=4 * PATIENCE)[0]
    assert process.returncode == status, text
    return text


def line_of(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    return process.stdout.readline().strip()
