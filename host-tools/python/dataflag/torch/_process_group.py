"""torch's calls, as operations on flat tensors. The methods' names are those that torch calls."""

# torch's own signatures have overloads that only Python callers of a C++ group use.
# mypy: disable-error-code="override, assignment"

from collections.abc import Sequence
from typing import Any, NoReturn

import torch.distributed as dist
from torch import Tensor

from .._errors import UsageError
from ._engines import BITWISE, TYPES, Engine, Host, reduction
from ._meeting import Meeting
from ._scheduler import Scheduler
from ._tensors import (
    apart,
    check,
    dense,
    expect,
    is_dense,
    joined,
    put_back,
    real,
    room,
    room_for_all,
    single,
    sizes,
    split_sizes,
    spread,
)


def create(options: Any, backend_options: object) -> "ProcessGroup":
    if backend_options is not None:
        raise UsageError("the dataflag backend takes no pg_options")
    meeting = Meeting(options.store, options.group_rank, options.group_size, options.timeout)
    return ProcessGroup(meeting, options.global_ranks_in_group)


def is_async(opts: Any) -> bool:
    return opts is None or bool(opts.asyncOp)


def reduction_of(opts: Any, tensor: Tensor) -> str:
    return "sum" if opts is None else reduction(opts.reduceOp, tensor.dtype)


class ProcessGroup(dist.ProcessGroup):
    def __init__(self, meeting: Meeting, global_ranks: Sequence[int]) -> None:
        super().__init__(meeting.rank, meeting.ranks)  # type: ignore[call-arg]
        self._rank = meeting.rank
        self._ranks = meeting.ranks
        self._scheduler = Scheduler(meeting, global_ranks)
        self._name = ""
        self._description = ""

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        tensor = single(tensors)
        check(tensors)
        op = reduction_of(opts, tensor)
        is_native = tensor.dtype in TYPES and op not in BITWISE
        is_plain = is_native and not is_async(opts) and is_dense(tensor, Host.device)
        if is_plain and self._scheduler.is_idle():
            return self._scheduler.directly(tensor, op)

        def run(engine: Engine) -> None:
            data = dense(tensor, engine.device)
            engine.all_reduce(real(data), op)
            put_back(tensor, data)

        return self._scheduler.on_any(run, tensors, is_async(opts))

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        check(tensors)
        op = reduction_of(opts, tensors[0])

        def run(engine: Engine) -> None:
            data = joined(tensors, engine.device)
            engine.all_reduce(real(data), op)
            spread(data, tensors)

        return self._scheduler.on_any(run, tensors, is_async(opts))

    def reduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        tensor = single(tensors)
        check(tensors)
        op = reduction_of(opts, tensor)
        root = self._checked_rank(opts.rootRank)

        def run(engine: Engine) -> None:
            data = dense(tensor, engine.device)
            engine.reduce(real(data), op, root)
            put_back(tensor, data)

        return self._scheduler.on_any(run, tensors, is_async(opts))

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        tensor = single(tensors)
        check(tensors)
        root = self._checked_rank(0 if opts is None else opts.rootRank)

        def run(engine: Engine) -> None:
            if self._rank == root:
                return engine.broadcast(dense(tensor, engine.device), root)
            data = room(tensor, engine.device)
            engine.broadcast(data, root)
            put_back(tensor, data)

        return self._scheduler.on_any(run, tensors, is_async(opts))

    def allgather(
        self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> dist.Work:
        tensor = single(inputs)
        outputs = self._one_a_rank(output_lists, tensor)
        expect("the input's length", tensor.numel(), outputs[self._rank].numel())
        if len(set(sizes(outputs))) > 1:
            return self.alltoall(outputs, [tensor] * self._ranks, opts)

        def run(engine: Engine) -> None:
            out = room_for_all(outputs, engine.device)
            engine.move("all_gather", dense(tensor, engine.device), out)
            spread(out, outputs)

        return self._scheduler.on_any(run, outputs, is_async(opts))

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> dist.Work:
        pairs = list(zip(outputs, inputs, strict=True))
        for output, tensor in pairs:
            check([output, tensor])
            expect("the output's length", output.numel(), tensor.numel() * self._ranks)

        def run(engine: Engine) -> None:
            for output, tensor in pairs:
                out = room(output, engine.device)
                engine.move("all_gather", apart(dense(tensor, engine.device), out), out)
                put_back(output, out)

        return self._scheduler.on_any(run, outputs, is_async(opts))

    def reduce_scatter(
        self, outputs: list[Tensor], input_lists: list[list[Tensor]], opts: Any = None
    ) -> dist.Work:
        output = single(outputs)
        inputs = self._one_a_rank(input_lists, output)
        op = reduction_of(opts, output)
        expect("the output's length", output.numel(), inputs[self._rank].numel())

        def run(engine: Engine) -> None:
            data = joined(inputs, engine.device)
            out = room(output, engine.device)
            if len(set(sizes(inputs))) == 1:
                engine.reduce_scatter(real(data), real(out), op)
            else:
                engine.all_reduce(real(data), op)
                out = data.split(sizes(inputs))[self._rank].view(output.shape)
            put_back(output, out)

        return self._scheduler.on_any(run, outputs, is_async(opts))

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> dist.Work:
        pairs = list(zip(outputs, inputs, strict=True))
        for output, tensor in pairs:
            check([output, tensor])
            expect("the input's length", tensor.numel(), output.numel() * self._ranks)
        ops = [reduction_of(opts, output) for output in outputs]

        def run(engine: Engine) -> None:
            for (output, tensor), op in zip(pairs, ops, strict=True):
                out = room(output, engine.device)
                engine.reduce_scatter(real(apart(dense(tensor, engine.device), out)), real(out), op)
                put_back(output, out)

        return self._scheduler.on_any(run, outputs, is_async(opts))

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> dist.Work:
        expect("the number of inputs", len(inputs), self._ranks)
        expect("the number of outputs", len(outputs), self._ranks)
        check(outputs + inputs)

        def run(host: Host) -> None:
            out = room_for_all(outputs, host.device)
            host.alltoallv(joined(inputs, host.device), out, sizes(inputs), sizes(outputs))
            spread(out, outputs)

        return self._scheduler.on_host(run, outputs, is_async(opts))

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> dist.Work:
        check([output, tensor])
        sends = split_sizes(tensor, input_rows, self._ranks)
        recvs = split_sizes(output, output_rows, self._ranks)
        expect("what a rank receives from itself", recvs[self._rank], sends[self._rank])

        def run(engine: Engine) -> None:
            out = room(output, engine.device)
            data = apart(dense(tensor, engine.device), out)
            if isinstance(engine, Host):
                engine.alltoallv(data, out, sends, recvs)
            else:
                engine.move("alltoall", data, out)
            put_back(output, out)

        if output_rows or input_rows:
            return self._scheduler.on_host(run, [output], is_async(opts))
        return self._scheduler.on_any(run, [output], is_async(opts))

    def gather(
        self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any
    ) -> dist.Work:
        tensor = single(inputs)
        root = self._checked_rank(opts.rootRank)
        outputs = self._on_root(root, output_lists, tensor)

        def run(host: Host) -> None:
            data = dense(tensor, host.device)
            out = data.new_empty(sum(sizes(outputs)))
            host.gather(data, out, root)
            if outputs:
                spread(out, outputs)

        return self._scheduler.on_host(run, outputs, is_async(opts), like=tensor)

    def scatter(
        self, outputs: list[Tensor], input_lists: list[list[Tensor]], opts: Any
    ) -> dist.Work:
        output = single(outputs)
        root = self._checked_rank(opts.rootRank)
        inputs = self._on_root(root, input_lists, output)

        def run(host: Host) -> None:
            out = room(output, host.device)
            host.scatter(joined(inputs, host.device) if inputs else out.new_empty(0), out, root)
            put_back(output, out)

        return self._scheduler.on_host(run, outputs, is_async(opts))

    def barrier(self, opts: Any = None) -> dist.Work:
        # torch gives a negative timeout for the group's own.
        seconds = -1 if opts is None else opts.timeout.total_seconds()
        timeout = seconds if seconds > 0 else None
        self._scheduler.finish_gpu()
        return self._scheduler.on_host(lambda host: host.group.barrier(timeout), [], is_async(opts))

    def send(self, tensors: list[Tensor], rank: int, tag: int) -> dist.Work:
        tensor = single(tensors)
        check(tensors)
        runner = self._scheduler.runner(tensor)
        return self._scheduler.mailbox.send(tensor, self._checked_rank(rank), tag, runner)

    def recv(self, tensors: list[Tensor], rank: int | None, tag: int) -> dist.Work:
        tensor = single(tensors)
        check(tensors)
        source = None if rank is None else self._checked_rank(rank)
        return self._scheduler.mailbox.recv(tensor, source, tag, self._scheduler.runner(tensor))

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        return self.recv(tensors, None, tag)

    # The same calls under their names before torch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def allgather_coalesced(self, *_: object) -> NoReturn:
        raise UsageError("the dataflag backend has no all_gather_coalesced; use all_gather")

    def _start_coalescing(self, *_: object) -> NoReturn:
        raise UsageError("the dataflag backend coalesces only without a device")

    def shutdown(self) -> None:
        self._scheduler.shutdown()

    def abort(self) -> None:
        self._scheduler.abort()

    def getBackendName(self) -> str:
        return "dataflag"

    # torch keeps these in a group's C++ backends, of which this has none.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _checked_rank(self, rank: int) -> int:
        if not 0 <= rank < self._ranks:
            raise UsageError(f"a group of {self._ranks} has no rank {rank}")
        return rank

    def _one_a_rank(self, lists: list[list[Tensor]], like: Tensor) -> list[Tensor]:
        expect("the number of tensor lists", len(lists), 1)
        expect("the number of tensors in the list", len(lists[0]), self._ranks)
        check([like, *lists[0]])
        return lists[0]

    def _on_root(self, root: int, lists: list[list[Tensor]], like: Tensor) -> list[Tensor]:
        """The root's list of a tensor for each rank, and none on the others."""
        check([like])
        tensors = self._one_a_rank(lists, like) if self._rank == root else []
        for tensor in tensors:
            expect("the length of each tensor in the list", tensor.numel(), like.numel())
        return tensors
