"""The `dataflag` command against the echo design, simulated by targets/rtl/run."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from tools import HERE, PROTOCOLS, RTL, TARGET, run

DATAFLAG = os.environ.get("DATAFLAG", str(TARGET / "debug/dataflag"))
# tests/long sets this, so that `conform` has time for every length and for the credit to wrap.
CONFORM_TIME = os.environ.get("DATAFLAG_CONFORM_TIME", "300ms")
PATIENT = ["--timeout", "60"]


def design(protocol: str, width: int) -> list[str]:
    """Slots of several blocks or batches, and epochs that soon wrap: a narrow cycle, or the end of a full one."""
    epochs = ["--epoch-bits", "4"] if width == 32 else ["--start-epoch", "32'hFFFFFFF8"]
    size = {"checksum": 2102, "ll": 203, "line": 333, "ll128": 333, "signal": 333}.get(protocol, 1102)
    top = ["--top", "echo_or_sink", str(HERE / "echo_or_sink.sv")]
    return [*top, "--protocol", protocol, "--width", str(width), "--slots", "3", "--slot-size", str(size), *epochs]


@pytest.fixture(scope="module", autouse=True)
def build_ahead() -> None:
    """The tests spin, and so run one at a time. Their designs can be built two at a time."""
    builds = [[str(RTL / "run"), "--build", *design(protocol, width)] for protocol in PROTOCOLS for width in (32, 512)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, builds))


@contextmanager
def simulator(*arguments: str | Path) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([RTL / "run", *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout and process.stdout.readline().startswith("Running")
            yield process
            assert process.poll() is None
        finally:
            process.terminate()
    assert process.returncode == 0


def dataflag(*arguments: str | Path) -> Any:
    done = subprocess.run([DATAFLAG, *arguments, "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def ping(window: Path, *flags: str | Path) -> None:
    assert dataflag("ping", window, "-n", "20", *PATIENT, *flags)["wrong"] == 0


def conform(window: Path, *flags: str) -> set[str]:
    """The rules that the core passed. It breaks none."""
    report = dataflag("conform", window, "--time", CONFORM_TIME, *PATIENT, *flags)
    return {rule["rule"] for rule in report["checks"] if rule["outcome"] == "passed"}


@pytest.mark.parametrize("width", [32, 512])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ping_stream_inspect_and_conform(protocol: str, width: int, tmp_path: Path) -> None:
    window = tmp_path / "window"
    with simulator(*design(protocol, width), "--window", window):
        ping(window, "--bytes", "201")
        deadline = time.monotonic() + 60
        while "20 sent, 20 consumed, 20 credited" not in (report := run([DATAFLAG, "inspect", window])).split("b to a")[1]:
            assert time.monotonic() < deadline, report
        assert f"link: {protocol}, 3 slots" in report

        stream = bytearray(b"SINK" + bytes(i % 251 for i in range(4, 30_000)))
        send = [DATAFLAG, "send", str(window), *PATIENT]
        subprocess.run(send, input=stream, check=True)
        stream[20_000] ^= 1
        assert subprocess.run(send, input=stream, capture_output=True, check=False).returncode != 0

        passed = conform(window)
        assert passed >= {"scrub", "lengths", "payloads", "withheld-credit", "restart", "close", "abort", "bad-length"}
        assert protocol == "sentinel" or "epoch-wrap" in passed
        assert "credit-wrap" in passed or "DATAFLAG_CONFORM_TIME" not in os.environ


@pytest.mark.parametrize(
    ("protocol", "width", "order"),
    [("sentinel", 32, "none"), ("sentinel", 512, "fenced"), ("checksum", 512, "none"), ("signal", 32, "fenced")],
)
def test_conform_where_the_host_guarantees_less(protocol: str, width: int, order: str, tmp_path: Path) -> None:
    with simulator(*design(protocol, width), "--window", tmp_path / "window"):
        assert ("wash" in conform(tmp_path / "window", "--order", order, "--atomic", "4")) == (order == "none")


@pytest.mark.parametrize(("protocol", "width", "order"), [("line", 512, "ordered"), ("sentinel", 32, "none")])
def test_behind_an_emulated_fabric(protocol: str, width: int, order: str, tmp_path: Path) -> None:
    with simulator(*design(protocol, width), "--window", tmp_path / "window"):
        fabric = f"latency=50ms,atomic=4,order={order}"
        report = dataflag("ping", tmp_path / "window", "-n", "8", "--bytes", "300", "--fabric", fabric, *PATIENT)
    # Only the host's writes are delayed, and tearing lands a piece up to a 32nd of the latency early.
    assert report["wrong"] == 0 and report["min_us"] > 48_000


def test_qualify_then_a_reset_then_another_format(tmp_path: Path) -> None:
    window = tmp_path / "window"
    with simulator("--window", window) as process:
        report = dataflag("qualify", window, "--time", "20ms", *PATIENT)
        for direction in report["directions"]:
            assert not direction["stated_refuted"]
            assert sum(trial["samples"] for trial in direction["trials"]) > 0
        ping(window)
        process.send_signal(signal.SIGUSR1)
        time.sleep(0.5)
        ping(window)

        run([DATAFLAG, "init", window, "--force", "--protocol", "tff", "--slots", "2", "--slot-size", "4K"])
        refused = subprocess.run([DATAFLAG, "ping", window, *PATIENT], capture_output=True, text=True, check=False)
        assert refused.returncode == 2 and "line" in refused.stderr and "1536" in refused.stderr, refused.stderr


def test_a_users_top_module_with_a_waveform(tmp_path: Path) -> None:
    window, waves = tmp_path / "window", tmp_path / "waves.vcd"
    with simulator("--top", "echo_with_fixed_address", HERE / "echo_with_fixed_address.sv", "--window", window, "--waves", waves):
        ping(window)
    with waves.open() as recording:
        assert "m_axis_tvalid" in recording.read(1 << 20)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--protocol", "auto"], "PROTOCOL must be"),
        (["--width", "48"], "DATA_WIDTH must be"),
        (["--slots", "7", "--epoch-bits", "3"], "SLOTS must be"),
        (["--set", "OUT_ORDER=fenced"], "PROTOCOL is unsound"),
    ],
)
def test_parameters_that_cannot_work_are_refused(flags: list[str], message: str) -> None:
    refused = subprocess.run([RTL / "run", "--build", *flags], capture_output=True, text=True, check=False)
    assert refused.returncode == 2 and message in refused.stderr, refused.stderr
