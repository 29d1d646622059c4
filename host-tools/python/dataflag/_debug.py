"""One look at a window, by its name. `Window` keeps one open, and can choose a part."""

from os import PathLike
from typing import Any

from ._native import Window


def peek(window: str | PathLike[str], at: int = 0, *, width: int = 32) -> int:
    """Reads the number of `width` bits at the offset `at`."""
    with Window(window, read_only=True) as memory:
        return memory.peek(at, width=width)


def poke(window: str | PathLike[str], at: int, value: int, *, width: int = 32) -> None:
    """Writes `value`, of `width` bits, at the offset `at`."""
    with Window(window) as memory:
        memory.poke(at, value, width=width)


def inspect(window: str | PathLike[str], *, interval: float = 0.25) -> dict[str, Any]:
    """Watches a link or a group for `interval`, and returns what `inspect --json` prints."""
    with Window(window, read_only=True) as memory:
        return memory.inspect(interval=interval)
