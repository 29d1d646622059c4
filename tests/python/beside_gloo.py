"""Under torchrun: every operation gives what Gloo gives, and DDP trains to Gloo's weights.

usage: torchrun --nproc-per-node N beside_gloo.py [--hosts] [--device DEVICE] [--ddp-only]
"""

import argparse
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.utils._pytree import tree_map_only

import dataflag.torch

warnings.simplefilter("ignore", FutureWarning)
RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
Op = dist.ReduceOp
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]


class Case:
    """Makes the same tensors for both backends."""

    def __init__(
        self, group: Any, dtype: torch.dtype, device: str, rows: int, is_odd: bool
    ) -> None:
        self.group = group
        self.dtype = dtype
        self.device = device
        self.rows = rows
        # Odd tensors are strided, and their calls are made with `async_op`.
        self.is_odd = is_odd
        self._random = torch.Generator().manual_seed(RANK)

    def new(self, parts: int = 1) -> Tensor:
        shape = (parts * self.rows, 3)
        if self.dtype in FLOATS + COMPLEX:
            wide = torch.complex128 if self.dtype.is_complex else torch.float64
            values = torch.rand(shape, generator=self._random, dtype=wide) + 0.5
        else:
            values = torch.randint(-(2**62), 2**62, shape, generator=self._random)
        values = values > 0 if self.dtype == torch.bool else values.to(self.dtype)
        if not self.is_odd:
            return values.to(self.device)
        return values.new_zeros((6, shape[0]), device=self.device)[::2].t().copy_(values)

    def each(self) -> list[Tensor]:
        return [self.new() for _ in range(RANKS)]

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        if is_gloo(self):
            # Gloo takes complex numbers in some operations only.
            arguments = tree_map_only(Tensor, as_real, arguments)
        work = function(*arguments, **options, group=self.group, async_op=self.is_odd)
        if self.is_odd:
            work.wait()


def reductions(case: Case, op: Any) -> dict[str, Tensor]:
    got = {name: case.new() for name in ("all_reduce", "reduce", "reduce_scatter", "single")}
    case.call(dist.all_reduce, got["all_reduce"], op)
    case.call(dist.reduce, got["reduce"], RANKS - 1, op)
    if RANK != RANKS - 1:
        del got["reduce"]
    case.call(dist.reduce_scatter, got["reduce_scatter"], case.each(), op)
    case.call(dist.reduce_scatter_tensor, got["single"], case.new(RANKS), op)
    return got


def moves(case: Case) -> dict[str, Tensor]:
    got = {"broadcast": case.new(), "scatter": case.new(), "recv": case.new()}
    got |= {"all_gather_into_tensor": case.new(RANKS), "all_to_all_single": case.new(RANKS)}
    case.call(dist.broadcast, got["broadcast"], 1)
    case.call(dist.scatter, got["scatter"], case.each() if RANK == 1 else None, 1)
    case.call(dist.all_gather_into_tensor, got["all_gather_into_tensor"], case.new())
    case.call(dist.all_to_all_single, got["all_to_all_single"], case.new(RANKS))
    # Rank r gets r parts from each rank.
    sends = [rank * case.rows for rank in range(RANKS)]
    got["uneven"] = case.new(RANK * RANKS)
    uneven = case.new(sum(range(RANKS)))
    case.call(dist.all_to_all_single, got["uneven"], uneven, [sends[RANK]] * RANKS, sends)
    lists = {name: case.each() for name in ("all_gather", "gather", "all_to_all")}
    case.call(dist.all_gather, lists["all_gather"], case.new())
    case.call(dist.gather, case.new(), lists["gather"] if RANK == 0 else None, 0)
    if is_gloo(case):
        # Not every release of Gloo has the form with lists.
        out = torch.cat(lists["all_to_all"])
        case.call(dist.all_to_all_single, out, torch.cat(case.each()))
        lists["all_to_all"] = [out]
    else:
        case.call(dist.all_to_all, lists["all_to_all"], case.each())
    sending = dist.isend(case.new(), (RANK + 1) % RANKS, case.group, tag=7)
    dist.recv(got["recv"], (RANK - 1) % RANKS, case.group, tag=7)
    assert sending is not None
    sending.wait()
    return got | {name: torch.cat(tensors) for name, tensors in lists.items()}


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def is_gloo(case: Case) -> bool:
    return case.group is not None


def compare(gloo: Any, device: str, dtype: torch.dtype, rows: int, op: Any = None) -> None:
    def run(case: Case) -> dict[str, Tensor]:
        return moves(case) if op is None else reductions(case, op)

    expected = run(Case(gloo, dtype, "cpu", rows, False))
    is_rounded = op in (Op.SUM, Op.PRODUCT, Op.AVG) and dtype in FLOATS + COMPLEX
    tolerance = RANKS * torch.finfo(dtype).eps if is_rounded else 0
    for is_odd in (False, True):
        for name, got in run(Case(None, dtype, device, rows, is_odd)).items():
            what = f"{name} of {rows} rows of {dtype}, {op}, odd: {is_odd}"
            torch.testing.assert_close(got.cpu(), expected[name], rtol=tolerance, atol=0, msg=what)


def every_operation(gloo: Any, device: str) -> None:
    for dtype in INTEGERS + FLOATS + COMPLEX:
        ops = [Op.SUM] if dtype in COMPLEX else [Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX]
        ops += [Op.BAND, Op.BOR, Op.BXOR] if dtype in INTEGERS else [Op.AVG]
        for op in [None, *ops]:
            compare(gloo, device, dtype, 5, op)
    # Nothing, and more than the slots hold.
    for rows in (0, 100_000):
        for op in (None, Op.SUM):
            compare(gloo, device, torch.float32, rows, op)


def train(group: Any, device: str, hook: Any) -> Tensor:
    torch.manual_seed(RANK)
    layers = [torch.nn.Linear(16, 64), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 1)]
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers).to(device),
        process_group=group,
        bucket_cap_mb=0.001,
    )
    if hook is not None:
        model.register_comm_hook(group, hook)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    # The loader forks a worker for each epoch.
    samples: Any = torch.randn(80, 16)
    for _ in range(2):
        for batch in torch.utils.data.DataLoader(samples, batch_size=8, num_workers=1):
            batch = batch.to(device)
            optimizer.zero_grad()
            (model(batch) - batch[:, :1]).square().mean().backward()
            optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--hosts", action="store_true", help="put the last rank on another host")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ddp-only", action="store_true")
    args = parser.parse_args()
    if args.hosts and RANK == RANKS - 1:
        os.environ["DATAFLAG_HOST"] = "other"
    dist.init_process_group("dataflag")
    gloo = dist.new_group(backend="gloo")

    for hook, tolerance in [(None, 1e-5), (fp16_compress_hook, 1e-3)]:
        ours, theirs = train(None, args.device, hook), train(gloo, args.device, hook)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
        if RANK == 0:
            kind = "float16" if hook else "float32"
            most = (ours - theirs).abs().max()
            print(f"DDP on {ours.device}, {kind} gradients: weights differ by {most:.1e} at most")
    if not args.ddp_only:
        every_operation(gloo, args.device)
    # The data went the way that was asked for.
    maps = Path("/proc/self/maps").read_text()
    assert ("libfabric" in maps) == args.hosts
    assert ("-gpu (deleted)" in maps) == (args.device != "cpu" and not args.hosts)
    dist.destroy_process_group()
    if RANK == 0:
        print(f"dataflag {dataflag.__version__} agrees with Gloo")


if __name__ == "__main__":
    main()
