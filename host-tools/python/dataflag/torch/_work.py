"""Operations in the background, and the handles that torch gets for them."""

import queue
import threading
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import Timeout

Future = torch.futures.Future[list[Tensor]]


class Work(dist.Work):
    """An operation that some thread will finish, once."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self._tensors = tensors
        self._error: BaseException | None = None
        self._is_done = False
        # Whether its futures' callbacks have run too.
        self.is_settled = False
        # Held until it has finished.
        self._running = threading.Lock()
        self._running.acquire()
        self._mutex = threading.Lock()
        self._futures: list[torch.futures.Future[None]] = []

    def finish(self, error: BaseException | None = None) -> None:
        with self._mutex:
            self._error = error
            self._is_done = True
            self.is_settled = not self._futures
        self._running.release()
        for future in self._futures:
            future.set_result(None)
        self.is_settled = True

    def run(self, operation: Callable[[], None]) -> None:
        try:
            operation()
        except Exception as error:
            self.finish(error)
        else:
            self.finish()

    def ends_within(self, seconds: float | None) -> bool:
        if not self._is_done and self._running.acquire(timeout=-1 if seconds is None else seconds):
            self._running.release()
        return self._is_done

    def wait(self, timeout: timedelta | None = None) -> bool:
        # To torch, a timeout of 0 is none.
        if not self._is_done and not self.ends_within(timeout.total_seconds() if timeout else None):
            raise Timeout(f"timed out: the operation has not ended within {timeout}")
        self.result()
        return True

    def get_future(self) -> Future:
        finished: torch.futures.Future[None] = torch.futures.Future()
        # DDP is C++, which sees a future's error only if a callback has raised it.
        future: Future = finished.then(lambda _: self.result())
        with self._mutex:
            if not self._is_done:
                self._futures.append(finished)
                return future
        finished.set_result(None)
        return future

    def result(self) -> list[Tensor]:
        if self._error is not None:
            raise self._error
        return self._tensors

    def exception(self) -> BaseException | None:
        return self._error

    def is_completed(self) -> bool:
        return self._is_done

    def is_success(self) -> bool:
        return self._error is None


def finished(tensors: list[Tensor]) -> Work:
    work = Work(tensors)
    work.finish()
    return work


class Worker:
    """A thread that runs jobs in order. It starts with the first."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._mutex = threading.Lock()

    def submit(self, job: Callable[[], None]) -> None:
        with self._mutex:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="dataflag", daemon=True)
                self._thread.start()
            self._jobs.put(job)

    def is_this_thread(self) -> bool:
        return self._thread is threading.current_thread()

    def stop(self) -> None:
        """Waits for all that was submitted."""
        if self._thread is not None:
            self._jobs.put(None)
            if not self.is_this_thread():
                self._thread.join()

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            # Its tensors must not live on until the next job comes.
            del job
