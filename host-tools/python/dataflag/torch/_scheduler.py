"""Where an operation runs: in the caller, on the group's thread, or on a CUDA stream."""

import atexit
import os
import threading
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import Closed, Error, UsageError
from ._engines import Engine, Gpu, Host, Queued
from ._mailbox import Mailbox, Runner
from ._meeting import Meeting
from ._work import Work, Worker, finished

# The most ranks of a GPU group.
GPU_RANKS = 16


class Scheduler:
    """Runs one rank's collectives in the order in which they were asked for."""

    def __init__(self, meeting: Meeting, global_ranks: Sequence[int]) -> None:
        self.host = Host(meeting.join())
        self.mailbox = Mailbox(meeting, self.host.group)
        self._meeting = meeting
        self._global_ranks = global_ranks
        self._gpu: Gpu | None = None
        self._worker = Worker()
        self._last: Work | None = None
        self._process = os.getpid()
        self._is_closed = False
        # A caller that does not ask for a handle only waits on it, so one serves all.
        self._done = finished([])
        self._mutex = threading.Lock()
        # A thread that is inside torch when Python ends would abort the process.
        atexit.register(self._at_exit)

    def on_any(
        self, operation: Callable[[Engine], None], outputs: list[Tensor], is_async: bool
    ) -> dist.Work:
        """Runs an operation that a GPU group has too."""
        meeting = self._meeting
        if not (outputs[0].is_cuda and meeting.is_on_one_host and meeting.ranks <= GPU_RANKS):
            return self.on_host(operation, outputs, is_async)
        if (last := self._last) is not None and not self._worker.is_this_thread():
            # Its copies must not queue up behind this kernel, which waits for other ranks.
            last.ends_within(None)
        gpu = self._join_gpu(outputs[0].device)
        with torch.no_grad():
            operation(gpu)
        return Queued(gpu, outputs)

    def on_host(
        self,
        operation: Callable[[Host], None],
        outputs: list[Tensor],
        is_async: bool,
        like: Tensor | None = None,
    ) -> dist.Work:
        """Runs an operation on the host's group. Its tensors are on the device of `like`."""
        runner = self.runner(outputs[0] if outputs else like)
        if self._worker.is_this_thread():
            # A future's callback may wait for what it starts, as those of PowerSGD do.
            runner(lambda: operation(self.host))
            return finished(outputs)
        if is_async or not self.is_idle():
            work = Work(outputs)
            with self._mutex:
                self._last = work
                self._worker.submit(lambda: work.run(lambda: runner(lambda: operation(self.host))))
            return work
        runner(lambda: operation(self.host))
        return self._done

    def directly(self, tensor: Tensor, op: str) -> dist.Work:
        """The all-reduce of a dense tensor on the host, with nothing around it."""
        try:
            self.host.run("all_reduce", tensor, tensor, op)
        except Error as error:
            self._explain(error)
            raise
        return self._done

    def is_idle(self) -> bool:
        last = self._last
        if last is not None and last.is_settled:
            with self._mutex:
                if self._last is last:
                    self._last = None
        return self._last is None

    def runner(self, tensor: Tensor | None) -> Runner:
        """What runs an operation on tensors like this one, in any thread, as if in this one."""
        if self._process != os.getpid():
            raise UsageError("this group belongs to the process that this one was forked from")
        if self._is_closed:
            raise Closed("the process group has been destroyed")
        is_cuda = tensor is not None and tensor.is_cuda
        stream = (
            torch.cuda.current_stream(tensor.device) if tensor is not None and is_cuda else None
        )

        def run(operation: Callable[[], None]) -> None:
            try:
                # The outputs may need gradients, or have been made in this mode.
                with torch.inference_mode():
                    if stream is None:
                        return operation()
                    with torch.cuda.stream(stream):
                        operation()
                    stream.synchronize()
            except Error as error:
                self._explain(error)
                raise

        return run

    def finish_gpu(self) -> None:
        """Waits for the kernels that were queued, and fails if one has."""
        if self._gpu is not None:
            torch.cuda.synchronize(self._gpu.device)
            self._gpu.group.check()

    def shutdown(self) -> None:
        """Finishes the collectives that were started, since the other ranks count on them."""
        if self._process != os.getpid() or self._is_closed:
            return
        try:
            self._worker.stop()
            self.finish_gpu()
        finally:
            self._leave(is_abort=False)

    def abort(self) -> None:
        self._leave(is_abort=True)

    def _at_exit(self) -> None:
        last = self._last
        self._leave(is_abort=last is not None and not last.is_completed())

    def _leave(self, *, is_abort: bool) -> None:
        if self._process != os.getpid():
            return
        self._is_closed = True
        atexit.unregister(self._at_exit)
        self.mailbox.close()
        for engine in (self.host, self._gpu):
            if engine is not None and is_abort:
                engine.group.abort()
            elif engine is not None:
                engine.group.close()
        self._worker.stop()

    def _join_gpu(self, device: torch.device) -> Gpu:
        if self._gpu is None:
            self._gpu = Gpu(self._meeting.join_gpu(device.index), device, self.host)
        if self._gpu.device != device:
            raise UsageError(f"this rank uses {self._gpu.device} in this group, not {device} too")
        return self._gpu

    def _explain(self, error: Error) -> None:
        """Adds the global number of a rank, which the library knows only within the group."""
        rank = error.rank
        if rank is not None and self._global_ranks and self._global_ranks[rank] != rank:
            note = f" (rank {rank} of this group is global rank {self._global_ranks[rank]})"
            if not str(error).endswith(note):
                error.args = (f"{error}{note}",)
