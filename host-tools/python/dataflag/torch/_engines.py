"""Collectives on flat, contiguous tensors: on the host's group, or on the GPU's."""

from collections.abc import Callable
from datetime import timedelta
from functools import reduce

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._errors import UsageError
from ._work import Future

TYPES = {
    torch.int8: "int8",
    torch.uint8: "uint8",
    torch.int32: "int32",
    torch.uint32: "uint32",
    torch.int64: "int64",
    torch.uint64: "uint64",
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
}
# By the values of torch's enum, which hash much faster than it does.
OPS = {
    dist.ReduceOp.SUM.value: "sum",
    dist.ReduceOp.PRODUCT.value: "prod",
    dist.ReduceOp.MIN.value: "min",
    dist.ReduceOp.MAX.value: "max",
    dist.ReduceOp.AVG.value: "avg",
    dist.ReduceOp.BAND.value: "band",
    dist.ReduceOp.BOR.value: "bor",
    dist.ReduceOp.BXOR.value: "bxor",
}
BITWISE = ("band", "bor", "bxor")
# For what the library has no arithmetic for: bitwise operations, bool and int16.
FOLDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "prod": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


def reduction(op: dist.ReduceOp, dtype: torch.dtype) -> str:
    """The name of `op`, if tensors of `dtype` can be reduced by it."""
    name = OPS.get(op.op.value)  # type: ignore[attr-defined]
    if name in BITWISE:
        is_possible = not (dtype.is_floating_point or dtype.is_complex)
    elif dtype.is_complex:
        is_possible = name in ("sum", "avg")
    else:
        is_possible = dtype in TYPES or (name != "avg" and dtype in (torch.bool, torch.int16))
    if name is None or not is_possible:
        raise UsageError(f"the dataflag backend cannot reduce {dtype} by {op.op.name}")  # type: ignore[attr-defined]
    return name


def view(tensor: Tensor) -> memoryview:
    """The bytes of a contiguous tensor on the host, which the caller must keep alive."""
    return _native.view(tensor.data_ptr(), tensor.nbytes)


def carrier(tensor: Tensor) -> str:
    """The type as which a tensor is moved."""
    return TYPES.get(tensor.dtype, "uint8")


class Engine:
    """What the two groups have in common. An `out` may be the very tensor that is `data`."""

    device: torch.device
    rank: int
    ranks: int

    def run(self, name: str, data: Tensor, out: Tensor, op: str) -> None:
        """Runs all_reduce or reduce_scatter, of a type and by an `op` that the library has."""
        raise NotImplementedError

    def move(self, name: str, data: Tensor, out: Tensor) -> None:
        """Runs all_gather or alltoall."""
        raise NotImplementedError

    def broadcast(self, data: Tensor, root: int) -> None:
        raise NotImplementedError

    def all_reduce(self, data: Tensor, op: str) -> None:
        if data.dtype in TYPES and op not in BITWISE:
            self.run("all_reduce", data, data, op)
        else:
            every = data.new_empty((self.ranks, data.numel()))
            self.move("all_gather", data, every)
            data.view(-1).copy_(reduce(FOLDS[op], every.unbind()))

    def reduce_scatter(self, data: Tensor, out: Tensor, op: str) -> None:
        if data.dtype in TYPES and op not in BITWISE:
            self.run("reduce_scatter", data, out, op)
        else:
            every = data.new_empty((self.ranks, out.numel()))
            self.move("alltoall", data, every)
            out.view(-1).copy_(reduce(FOLDS[op], every.unbind()))

    def reduce(self, data: Tensor, op: str, root: int) -> None:
        self.all_reduce(data if self.rank == root else data.clone(), op)


class Host(Engine):
    """Its calls return when the result is there."""

    device = torch.device("cpu")

    def __init__(self, group: _native.Group) -> None:
        self.group = group
        self.rank = group.rank
        self.ranks = group.ranks

    def run(self, name: str, data: Tensor, out: Tensor, op: str) -> None:
        target = None if out is data else view(out)
        getattr(self.group, name)(view(data), target, op=op, dtype=TYPES[data.dtype])

    def move(self, name: str, data: Tensor, out: Tensor) -> None:
        getattr(self.group, name)(view(data), view(out), dtype=carrier(data))

    def broadcast(self, data: Tensor, root: int) -> None:
        self.group.broadcast(view(data), root=root, dtype=carrier(data))

    def reduce(self, data: Tensor, op: str, root: int) -> None:
        if data.dtype in TYPES and op not in BITWISE:
            self.group.reduce(view(data), root=root, op=op, dtype=TYPES[data.dtype])
        else:
            super().reduce(data, op, root)

    def gather(self, data: Tensor, out: Tensor, root: int) -> None:
        self.group.gather(view(data), view(out), root=root, dtype=carrier(data))

    def scatter(self, data: Tensor, out: Tensor, root: int) -> None:
        self.group.scatter(view(data), view(out), root=root, dtype=carrier(out))

    def alltoallv(self, data: Tensor, out: Tensor, sends: list[int], recvs: list[int]) -> None:
        scale = 1 if data.dtype in TYPES else data.element_size()
        sends = [count * scale for count in sends]
        recvs = [count * scale for count in recvs]
        self.group.alltoallv(view(data), view(out), sends, recvs, dtype=carrier(data))


class Gpu(Engine):
    """Its calls queue a kernel on the current stream."""

    def __init__(self, group: _native.GpuGroup, device: torch.device, host: Host) -> None:
        self.group = group
        self.device = device
        self.rank = host.rank
        self.ranks = host.ranks

    def run(self, name: str, data: Tensor, out: Tensor, op: str) -> None:
        self._enqueue(name, data, out, out.numel(), op=op)

    def move(self, name: str, data: Tensor, out: Tensor) -> None:
        self._enqueue(name, data, out, out.numel() // self.ranks)

    def broadcast(self, data: Tensor, root: int) -> None:
        self._enqueue("broadcast", data, data, data.numel(), root=root)

    def _enqueue(
        self, name: str, data: Tensor, out: Tensor, count: int, op: str = "sum", root: int = 0
    ) -> None:
        if data.dtype not in TYPES:
            count *= data.element_size()
        stream = torch.cuda.current_stream(self.device)
        # Else the allocator might hand out a freed tensor of another stream before the kernel ran.
        data.record_stream(stream)
        out.record_stream(stream)
        self.group.enqueue(
            name,
            data.data_ptr(),
            out.data_ptr(),
            count,
            carrier(data),
            stream.cuda_stream,
            op,
            root,
        )


class Queued(dist.Work):
    """An operation on a CUDA stream. `wait` holds the current stream, and not the host."""

    def __init__(self, gpu: Gpu, tensors: list[Tensor]) -> None:
        super().__init__()
        self._gpu = gpu
        self._tensors = tensors
        self._end = torch.cuda.current_stream(gpu.device).record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        torch.cuda.current_stream(self._gpu.device).wait_event(self._end)
        self._gpu.group.check()
        return True

    def get_future(self) -> Future:
        future: Future = torch.futures.Future(devices=[self._gpu.device])
        # The future notes where the current stream is.
        self.wait()
        future.set_result(self._tensors)
        return future

    def result(self) -> list[Tensor]:
        return self._tensors

    def is_completed(self) -> bool:
        has_ended = bool(self._end.query())
        self._gpu.group.check()
        return has_ended
