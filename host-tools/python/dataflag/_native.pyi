from collections.abc import Sequence
from os import PathLike
from typing import Any, Self, final

from typing_extensions import Buffer, disjoint_base

__all__ = [
    "Dispatched",
    "GpuGroup",
    "Group",
    "Link",
    "Opening",
    "Waker",
    "Window",
    "__version__",
    "note_fork",
    "part",
    "view",
]
__version__: str

@final
class Window:
    """Memory, named as on the command line. Opening it reads and writes nothing.

    `offset` and `size` choose a part. `probe`, `ap` and `speed_khz` are the flags of a debug probe,
    and a window `beside` another shares its probe.
    """

    def __new__(
        cls,
        name: str | PathLike[str],
        *,
        offset: int | None = None,
        size: int | None = None,
        read_only: bool = False,
        probe: str | None = None,
        ap: int | None = None,
        speed_khz: int | None = None,
        beside: Window | None = None,
    ) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def size(self) -> int: ...
    def peek(self, at: int = 0, *, width: int = 32) -> int:
        """Reads the number at `at`, in one access of `width` bits."""
    def poke(self, at: int, value: int, *, width: int = 32) -> None:
        """Writes `value` at `at`, in one access of `width` bits."""
    def inspect(
        self, *, peer_window: Window | None = None, interval: float = 0.25
    ) -> dict[str, Any]:
        """Watches for `interval` seconds, and returns what `dataflag inspect --json` prints."""
    def close(self) -> None:
        """Lets go of the memory. A link that was opened in it goes on."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *_details: object) -> None: ...

@final
class Opening:
    def __new__(
        cls,
        window: str | PathLike[str] | Window,
        side: str,
        *,
        timeout: float | None = None,
        protocol: str | None = None,
        slots: int | None = None,
        slot_size: int | None = None,
        wait: str = "auto",
        peer_window: str | PathLike[str] | Window | None = None,
        atomic: int | None = None,
        order: str | None = None,
        force_unsound: bool = False,
        provider: str | None = None,
        secret: str | None = None,
        kernel: str | None = None,
        threads: int = 32,
    ) -> Self: ...
    def close(self) -> None: ...

@disjoint_base
class Link:
    """A `timeout` is in seconds. `None` is the link's own, and `math.inf` is none."""

    def __new__(cls, opening: Opening) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def capacity(self) -> int:
        """The bytes of the longest message."""
    @property
    def protocol(self) -> str: ...
    @property
    def timeout(self) -> float | None: ...
    @property
    def closed(self) -> bool: ...
    def send(self, data: Buffer, timeout: float | None = None) -> None:
        """Sends `data` as one message, once a slot is free."""
    def try_send(self, data: Buffer) -> bool:
        """Sends `data` if a slot is free, and says whether one was."""
    def recv(self, timeout: float | None = None) -> bytes:
        """Receives the next message."""
    def try_recv(self) -> bytes | None:
        """Receives the next message, if all of it has arrived."""
    def recv_into(self, buffer: Buffer, timeout: float | None = None) -> int:
        """Receives the next message into `buffer`, and returns its length in bytes."""
    def try_recv_into(self, buffer: Buffer) -> int | None:
        """Like `recv_into`, if all of the message has arrived."""
    def flush(self, timeout: float | None = None) -> None:
        """Waits until the peer has consumed every message."""
    def shutdown(self) -> None:
        """Tells the peer that no more messages follow. This end can still receive."""
    def close(self) -> None: ...
    def abort(self, code: int = 1) -> None: ...
    def _poll_send(self, waker: Waker) -> bool: ...
    def _poll_recv(self, waker: Waker) -> bool: ...
    def _send_tagged(self, tag: int, data: Buffer) -> None: ...
    def _recv_tagged(self) -> tuple[int, bytearray]: ...

@final
class Waker:
    def __new__(cls) -> Self: ...
    def fileno(self) -> int: ...
    def wake(self) -> None: ...

@final
class Dispatched:
    """What a dispatch brought this rank. Its length is the number of rows."""

    def __len__(self) -> int: ...
    @property
    def origins(self) -> list[tuple[int, int, int]]:
        """The rank, token and expert of each row."""
    @property
    def counts(self) -> list[int]:
        """The number of rows for each of this rank's experts."""

@final
class Group:
    """Joins as `rank` of `ranks`: in a file, at `net:HOST:PORT`, or on this host by `job` alone.

    With none of those, the rank is the one that mpirun, torchrun or srun has started.
    Every rank makes the same calls in the same order. A collective with no `out` is in place.
    `dtype` names the elements' type where the buffer cannot, as with "bfloat16".
    """

    def __new__(
        cls,
        window: str | PathLike[str] | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        *,
        timeout: float | None = None,
        job: str | None = None,
        protocol: str | None = None,
        slots: int | None = None,
        slot_size: int | None = None,
        algorithm: str = "auto",
        wait: str = "auto",
        provider: str | None = None,
        secret: str | None = None,
    ) -> Self: ...
    @property
    def rank(self) -> int: ...
    @property
    def ranks(self) -> int: ...
    def barrier(self, timeout: float | None = None) -> None:
        """Returns on no rank before all have called it."""
    def all_reduce(
        self, data: Buffer, out: Buffer | None = None, *, op: str = "sum", dtype: str | None = None
    ) -> None:
        """Gives every rank the "sum", "prod", "min", "max" or "avg" of all ranks' data."""
    def reduce(
        self,
        data: Buffer,
        out: Buffer | None = None,
        *,
        root: int,
        op: str = "sum",
        dtype: str | None = None,
    ) -> None:
        """Gives `root` the reduction."""
    def reduce_scatter(
        self, data: Buffer, out: Buffer | None = None, *, op: str = "sum", dtype: str | None = None
    ) -> None:
        """Gives each rank its `part` of the reduction."""
    def all_gather(
        self, data: Buffer, out: Buffer | None = None, *, dtype: str | None = None
    ) -> None:
        """Gives every rank the whole, of which each sends its `part`."""
    def gather(
        self, data: Buffer, out: Buffer | None = None, *, root: int, dtype: str | None = None
    ) -> None:
        """Gives `root` the whole, of which each rank sends its `part`."""
    def scatter(
        self, data: Buffer, out: Buffer | None = None, *, root: int, dtype: str | None = None
    ) -> None:
        """Gives each rank its `part` of the data of `root`."""
    def broadcast(
        self, data: Buffer, out: Buffer | None = None, *, root: int, dtype: str | None = None
    ) -> None:
        """Gives every rank the data of `root`."""
    def alltoall(
        self, data: Buffer, out: Buffer | None = None, *, dtype: str | None = None
    ) -> None:
        """Gives each rank its `part` of every rank's data, in rank order."""
    def alltoallv(
        self,
        data: Buffer,
        out: Buffer,
        send_counts: Sequence[int],
        recv_counts: Sequence[int],
        *,
        dtype: str | None = None,
    ) -> None:
        """Like `alltoall`, with a number of elements for each rank and one from each."""
    def sendrecv(
        self,
        data: Buffer,
        out: Buffer | None = None,
        *,
        to: int | None,
        source: int | None,
        dtype: str | None = None,
    ) -> None:
        """Sends to the rank `to` while it receives from `source`. Every rank must call it."""
    def dispatch(
        self,
        tokens: Buffer,
        choices: Buffer,
        rows: Buffer,
        *,
        experts: int,
        by_expert: bool = False,
    ) -> Dispatched:
        """Sends each row of `tokens` to the experts in its row of `choices`, where -1 is none.

        Each rank holds its `part` of the `experts`, and what comes for them fills `rows` from the
        start. `by_expert` sorts those rows by expert, then rank, then token.
        """
    def combine(
        self,
        dispatched: Dispatched,
        rows: Buffer,
        weights: Buffer,
        out: Buffer,
        *,
        dtype: str | None = None,
    ) -> None:
        """Returns the experts' output `rows`, in the order in which they were dispatched.

        `out` gets each token's sum of its rows, each times its choice's float32 weight.
        """
    def split(self, color: int | None, key: int = 0) -> Group | None:
        """Forms a group of the ranks that give the same `color`, in order of `key`."""
    def close(self) -> None:
        """Leaves the group."""
    def abort(self) -> None:
        """Leaves the group, and makes the other ranks' operations fail at once."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *_details: object) -> None: ...
    def _is_gone(self, rank: int) -> bool: ...

@final
class GpuGroup:
    def __new__(
        cls, gpu: int, path: str | PathLike[str], rank: int, ranks: int, timeout: float
    ) -> Self: ...
    def enqueue(
        self,
        name: str,
        data: int,
        out: int,
        count: int,
        dtype: str,
        stream: int,
        op: str = "sum",
        root: int = 0,
    ) -> None: ...
    def check(self) -> None: ...
    def close(self) -> None: ...
    def abort(self) -> None: ...

def part(count: int, ranks: int, rank: int) -> range:
    """The indices of `rank`'s part of `count` things. The first ranks get any that are left."""

def view(address: int, len: int) -> memoryview: ...
def note_fork() -> None: ...
