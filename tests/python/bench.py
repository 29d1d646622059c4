"""The measurements of tests/python/bench. It starts itself once for each end and each rank."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import dataflag

ROUNDS = 9
BATCHES = 50
TRIPS = 1000


def link_end(path: str, side: str) -> None:
    with dataflag.open(path, side) as link:
        if side == "b":
            for _ in range(BATCHES * TRIPS):
                link.send(link.recv())
            return
        message = bytes(56)
        times = []
        for _ in range(BATCHES):
            start = time.perf_counter()
            for _ in range(TRIPS):
                link.send(message)
                link.recv()
            times.append((time.perf_counter() - start) * 1e6 / TRIPS)
        print(median(times))


def both(command: Callable[[int], list[str]]) -> str:
    """Runs two processes, on a core each, and returns what the first printed."""
    cores = sorted(os.sched_getaffinity(0))
    commands = [["taskset", "-c", str(cores[n]), *command(n)] for n in (0, 1)]
    with subprocess.Popen(commands[1]) as second:
        text = subprocess.check_output(commands[0], text=True)
    assert second.returncode == 0
    return text


def links(rust: str, folder: str) -> None:
    times: dict[str, list[float]] = {"Python": [], "Rust": []}
    path = f"{folder}/link"
    for _ in range(ROUNDS):
        times["Python"].append(
            float(both(lambda n: [sys.executable, __file__, "end", path, "ab"[n]]))
        )
        times["Rust"].append(float(both(lambda n: [rust, path, "ab"[n], str(BATCHES), str(TRIPS)])))
    ours, theirs = median(times["Python"]), median(times["Rust"])
    print(
        f"a round trip of 56 B: Python {ours:.2f} µs, Rust {theirs:.2f} µs; goal: under 2 µs more"
    )


def rank_main(rank: int, store: str) -> None:
    import torch
    import torch.distributed as dist

    import dataflag.torch  # noqa: F401

    torch.set_num_threads(1)
    dist.init_process_group("dataflag", f"file://{store}", rank=rank, world_size=2)
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]

    def race(name: str, calls: list[Callable[[], object]], count: int, goal: float) -> None:
        """Times the two backends in turn. The first round only warms them up."""
        times: list[list[float]] = [[], []]
        for _ in range(1 + ROUNDS):
            for call, taken in zip(calls, times, strict=True):
                dist.barrier()
                for _ in range(count):
                    start = time.perf_counter()
                    call()
                    taken.append((time.perf_counter() - start) * 1e6)
        ours, gloo = (median(taken[count:]) for taken in times)
        if rank == 0:
            print(f"{name:24}{ours:10.1f}{gloo:10.1f}{ours / gloo:8.3f}{goal:6}")

    def trainer(group: Any) -> Callable[[], None]:
        layers = [torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)]
        model = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Sequential(*layers), process_group=group
        )
        optimizer = torch.optim.SGD(model.parameters(), 0.01)

        def step() -> None:
            batch = torch.randn(32, 256)
            optimizer.zero_grad()
            (model(batch) - batch[:, :1]).square().mean().backward()
            optimizer.step()

        return step

    if rank == 0:
        print(f"{'µs, torch ' + torch.__version__:24}  dataflag      Gloo   ratio  goal")
    for size, goal in [(8, 0.05), (4 << 10, 0.05), (64 << 10, 0.05), (1 << 20, 0.25)]:
        data = torch.zeros(size // 4)
        calls: list[Any] = [partial(dist.all_reduce, data, group=group) for group in groups]
        race(f"all_reduce of {size} B", calls, 100, goal)
    race("a DDP step", [trainer(group) for group in groups], 50, 0.6)
    dist.destroy_process_group()


def ranks(folder: str) -> None:
    """Runs two ranks that may use any core, as under torchrun."""
    commands = [[sys.executable, __file__, "rank", rank, f"{folder}/store"] for rank in "01"]
    processes = [subprocess.Popen(command) for command in commands]
    assert [process.wait() for process in processes] == [0, 0]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["end", path, side]:
            link_end(path, side)
        case ["rank", rank, store]:
            rank_main(int(rank), store)
        case [rust]:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
                links(rust, folder)
                sys.stdout.flush()
                ranks(folder)
        case _:
            sys.exit("run tests/python/bench")
