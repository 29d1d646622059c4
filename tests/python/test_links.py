"""Links and windows."""

import array
import ctypes
import json
import math
import mmap
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from conftest import (
    COMMAND,
    PATIENCE,
    ROOT,
    Pair,
    Spawn,
    free_port,
    line_of,
    open_pair,
    output_of,
    python,
)

import dataflag


def test_any_buffer_is_sent(pair: Pair) -> None:
    a, b = pair
    buffers: list[Any] = [
        b"",
        bytes(range(256)),
        bytearray(b"abc"),
        memoryview(b"abcdef")[2:],
        array.array("d", [1.5]),
        np.arange(6, dtype=np.int16).reshape(2, 3),
        np.array(7.0),
        np.zeros(2, dtype=[("Offset", "<u4")]),
        (ctypes.c_uint32 * 2)(1, 2),
        ctypes.c_uint16(5),
        mmap.mmap(-1, 16),
    ]
    for buffer in buffers:
        a.send(buffer)
        assert b.recv() == memoryview(buffer).tobytes()


def test_a_bad_buffer_is_refused_and_loses_nothing(pair: Pair) -> None:
    a, b = pair
    a.send(b"12345678")
    strided = np.zeros(32, np.uint8)[::2]
    objects = np.array([None, None])
    refusals: list[tuple[Any, type[Exception]]] = [
        ("text", TypeError),
        (bytes(8), TypeError),
        (objects, TypeError),
        (strided, ValueError),
        (np.zeros((2, 3), order="F"), ValueError),
        (bytearray(7), dataflag.UsageError),
    ]
    for buffer, error in refusals:
        with pytest.raises(error):
            b.recv_into(buffer)
    unsendable: list[Any] = ["text", None, objects, strided, bytes(a.capacity + 1)]
    for buffer in unsendable:
        with pytest.raises((TypeError, ValueError)):
            a.send(buffer)
    words = np.zeros(3, np.uint32)
    assert b.recv_into(words) == 8
    assert words.tobytes() == b"12345678\0\0\0\0"
    assert b.try_recv() is None


def test_timeouts_say_what_was_awaited(pair: Pair, tmp_path: Path) -> None:
    a, b = pair
    with pytest.raises(dataflag.Timeout, match="side b to attach"):
        dataflag.open(tmp_path / "alone", timeout=0.01)
    with pytest.raises(TimeoutError, match="message"):
        b.recv(0.01)
    assert [a.try_send(b"x") for _ in range(5)] == [True] * 4 + [False]
    for call in (lambda: a.send(b"y", 0.01), lambda: a.flush(0)):
        with pytest.raises(dataflag.Timeout):
            call()
    assert [b.recv(math.inf) for _ in range(4)] == [b"x"] * 4
    for timeout in (-1, math.nan):
        with pytest.raises(dataflag.UsageError, match="timeout"):
            b.recv(timeout)


@pytest.mark.parametrize(
    ("window", "options", "message"),
    [
        ("ucx:host", {}, "no kind of window"),
        ("sim:", {}, "no memory"),
        ("cuda:0", {}, "kernel"),
        (None, {"side": "c"}, "choose from a, b"),
        (None, {"protocol": "fast"}, "protocol"),
        (None, {"slots": 0}, "slot"),
        (None, {"atomic": 3}, "atomic"),
        (None, {"secret": "s"}, "net:"),
        (None, {"protocol": "tff", "atomic": 4, "order": "none"}, "tff"),
    ],
)
def test_wrong_options_make_no_file(window: Any, options: Any, message: str, path: Path) -> None:
    with pytest.raises(dataflag.UsageError, match=message):
        dataflag.open(window or path, timeout=0, **options)
    assert not path.exists()


def test_a_file_that_is_no_window_is_left_alone(path: Path) -> None:
    path.write_text("notes" * 1000)
    with pytest.raises(dataflag.WindowError, match=path.name):
        dataflag.open(path)
    assert path.read_text() == "notes" * 1000


def test_closing_delivers_all_and_an_exception_aborts(pair: Pair, tmp_path: Path) -> None:
    a, b = pair
    with a:
        a.send(b"last")
    assert b.recv() == b"last"
    for call in (b.recv, a.recv, a.try_recv, a.flush, lambda: a.send(b"")):
        with pytest.raises(dataflag.Closed):
            call()
    a, b = open_pair(tmp_path / "second")
    with pytest.raises(KeyError), a:
        raise KeyError
    with pytest.raises(dataflag.PeerError, match="abort"):
        b.recv()


def test_a_wait_lets_other_threads_run_and_close_it(pair: Pair) -> None:
    a, b = pair
    with ThreadPoolExecutor() as pool:
        replies = pool.submit(lambda: [a.recv() for _ in range(300)])
        for sender in range(3):
            pool.submit(lambda byte: [a.send(bytes([byte])) for _ in range(100)], sender)
        for _ in range(300):
            b.send(b.recv())
        assert sorted(replies.result()) == [bytes([n // 100]) for n in range(300)]
        threading.Timer(0.05, a.close).start()
        with pytest.raises(dataflag.Closed):
            a.recv()


WAITS = {
    "open": "dataflag.open(sys.argv[1] + '2')",
    "open on a network": f"dataflag.open('net:127.0.0.1:{free_port()}', 'b')",
    "recv": "link.recv()",
    "send": "while True: link.send(b'')",
    "join": "dataflag.Group(sys.argv[1] + '2', 0, 2)",
    "barrier": "group.barrier()",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(wait: str, path: Path, spawn: Spawn) -> None:
    code = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
link, group = dataflag.open(sys.argv[1], 'b'), dataflag.Group(sys.argv[1] + 'g', 1, 2)
signal.signal(signal.SIGALRM, lambda *_: print('waiting', flush=True))
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    {WAITS[wait]}
except KeyboardInterrupt:
    print('interrupted')
"""
    child = spawn(*python(code, path))
    with dataflag.open(path), dataflag.Group(f"{path}g", 0, 2):
        # A handler that raises nothing runs, and the wait goes on.
        assert line_of(child) == "waiting"
        child.send_signal(signal.SIGINT)
        assert output_of(child) == "interrupted\n"


def test_a_signal_handler_can_close_the_link(pair: Pair) -> None:
    previous = signal.signal(signal.SIGALRM, lambda *_: pair[0].close())
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(dataflag.Closed):
        pair[0].recv()
    signal.signal(signal.SIGALRM, previous)


def test_a_fork_disturbs_nothing_and_hides_no_death(path: Path, spawn: Spawn) -> None:
    code = """
with dataflag.open(sys.argv[1], 'b') as link:
    if os.fork() == 0:
        try:
            link.send(b'from the child')
        except dataflag.UsageError as error:
            print(error, flush=True)
        sys.exit()
    os.wait()
    if (child := os.fork()) == 0:
        os.close(1)
        time.sleep(600)
    link.send(b'%d' % child)
    link.recv()
"""
    parent = spawn(*python(code, path))
    with dataflag.open(path, timeout=PATIENCE) as link:
        child = int(link.recv())
        try:
            assert "forked" in line_of(parent)
            parent.kill()
            with pytest.raises(dataflag.PeerError, match="gone"):
                link.recv()
        finally:
            os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize("kind", ["file", "part", "split", "net"])
def test_the_command_echoes(kind: str, path: Path, spawn: Spawn) -> None:
    name = f"net:127.0.0.1:{free_port()}" if kind == "net" else str(path)
    window: Any = name
    options: Any = {}
    flags: list[object] = []
    layout = ["--slots", 2, "--slot-size", 64]
    if kind == "part":
        path.write_bytes(bytes(65536))
        flags = ["--offset", 4096]
        output_of(spawn(COMMAND, "init", name, *flags, *layout, "--force"))
        window = dataflag.Window(name, offset=4096)
    if kind == "split":
        window = f"{path}-a"
        options = {"peer_window": name}
        flags = ["--peer-window", window]
        output_of(spawn(COMMAND, "init", window, "--peer-window", name, *layout))
    echo = spawn(COMMAND, "echo", name, *flags, DATAFLAG_HOST="other")
    with dataflag.open(window, timeout=PATIENCE, **options) as link:
        for length in (0, 1, link.capacity):
            message = os.urandom(length)
            link.send(message)
            assert link.recv() == message
    output_of(echo)


def test_inspect_gives_what_the_command_prints(pair: Pair, path: Path, spawn: Spawn) -> None:
    pair[0].send(b"unread")
    report = dataflag.inspect(path)
    printed = json.loads(output_of(spawn(COMMAND, "inspect", path, "--json")))
    for each in report, printed:
        # The time that each has watched for differs, and the prose may quote it.
        assert each["link"].pop("watched_ms") > 0
        assert all(finding.pop("text") for finding in each["diagnosis"])
    assert report == printed
    assert report["link"]["header"]["slots"] == 4


def test_peek_and_poke(path: Path) -> None:
    path.write_bytes(bytes(16))
    dataflag.poke(path, 8, 0x1122334455667788, width=64)
    dataflag.poke(str(path), 9, 0xAB, width=8)
    assert dataflag.peek(path, 8) == 0x5566AB88
    with dataflag.Window(path, offset=8, read_only=True) as window:
        assert (window.size, window.peek(6, width=16)) == (8, 0x1122)
        for call in (lambda: window.peek(8), lambda: window.poke(0, 1)):
            with pytest.raises(dataflag.WindowError):
                call()
        for call in (lambda: window.peek(1), lambda: window.poke(0, 256, width=8)):
            with pytest.raises(dataflag.UsageError):
                call()
    with pytest.raises(dataflag.Closed):
        window.peek()


def test_it_needs_neither_numpy_nor_torch(spawn: Spawn) -> None:
    code = "print({'numpy', 'torch'} & set(sys.modules))"
    assert output_of(spawn(*python(code))) == "set()\n"


def test_the_bring_up_example_checks_the_rtl_core(path: Path, spawn: Spawn) -> None:
    core = spawn(ROOT / "targets/rtl/run", "--window", path)
    while not (path.exists() and path.stat().st_size):
        assert core.poll() is None
        time.sleep(0.05)
    text = output_of(spawn(sys.executable, ROOT / "examples/bring_up.py", path))
    assert "every length came back" in text and "came back in order" in text
