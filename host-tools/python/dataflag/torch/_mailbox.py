"""send and recv. Two ranks open a link when they first need one, and tags are matched here.

A link is read only while a recv could match what comes, so a fast sender is held back.
"""

import threading
import time
from collections.abc import Callable
from datetime import timedelta

from torch import Tensor

from .. import _native
from .._errors import Closed, Error, PeerError, Timeout, UsageError
from . import _tensors
from ._engines import Host, view
from ._meeting import POLL, Meeting
from ._work import Work, Worker

# The time between two looks at whether a peer with no link yet still lives.
LOOK = 0.1

# Runs an operation on tensors, as the thread that asked for it would have.
Runner = Callable[[Callable[[], None]], None]


class Transfer(Work):
    """A send, or a recv. The `peer` of a recv from any rank is `None` until a message comes."""

    def __init__(
        self, mailbox: "Mailbox", tensor: Tensor, peer: int | None, tag: int, runner: Runner
    ) -> None:
        super().__init__([tensor])
        self.mailbox = mailbox
        self.tensor = tensor
        self.peer = peer
        self.tag = tag
        self.runner = runner

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else self.mailbox.meeting.timeout
        deadline = time.monotonic() + seconds
        try:
            while not self.ends_within(max(0, min(LOOK, deadline - time.monotonic()))):
                self.mailbox.look_at(self.peer)
                if time.monotonic() >= deadline and not self.is_completed():
                    whom = "any rank" if self.peer is None else f"rank {self.peer}"
                    raise Timeout(
                        f"timed out waiting for {whom}, in a transfer with tag {self.tag}"
                    )
        except BaseException as error:
            self.mailbox.withdraw(self, error)
            raise
        return super().wait()

    def matches(self, peer: int, tag: int) -> bool:
        return self.tag == tag and self.peer in (None, peer)

    def deliver(self, peer: int, data: bytearray) -> None:
        def copy() -> None:
            if len(data) != self.tensor.nbytes:
                raise UsageError(
                    f"rank {peer} sent {len(data)} B with tag {self.tag}, "
                    f"but the tensor has {self.tensor.nbytes} B"
                )
            values = _tensors.room(self.tensor, Host.device)
            view(values)[:] = data
            _tensors.put_back(self.tensor, values)

        self.peer = peer
        self.run(lambda: self.runner(copy))

    def _source_rank(self) -> int:
        return -1 if self.peer is None else self.peer

    source_rank = _source_rank


class Peer:
    """The link to one rank, with a thread for each direction."""

    def __init__(self, meeting: Meeting, rank: int) -> None:
        self.rank = rank
        self.sender = Worker()
        self.receiver = Worker()
        self.link: _native.Link | None = None
        self.was_gone = False
        self._meeting = meeting
        self._opening: _native.Opening | None = None
        self._ended: Error | None = None
        self._mutex = threading.Lock()

    def use(self, call: Callable[[_native.Link], None]) -> None:
        """Runs `call` on the link, and names the rank in its errors."""
        try:
            call(self.link or self._open())
        except Error as error:
            named = self._ended or type(error)(f"the link to rank {self.rank}: {error}")
            named.rank = self.rank
            raise named from None

    def end(self, error: Error) -> None:
        """Closes the link, or stops waiting for it. Whatever uses it fails with `error`."""
        self._ended = self._ended or error
        if self._opening is not None:
            self._opening.close()
        if self.link is not None:
            self.link.close()

    def _open(self) -> _native.Link:
        with self._mutex:
            while self._opening is None and self._ended is None:
                self._opening = self._meeting.opening(self.rank)
                if self._opening is None:
                    time.sleep(POLL)
            if self._ended is not None or self._opening is None:
                raise Closed("the link is closed")
            if self.link is None:
                try:
                    link = _native.Link(self._opening)
                    # The file must keep its name until the peer too has attached.
                    link.send(b"")
                    link.recv()
                except Error:
                    self._opening.close()
                    raise
                finally:
                    self._meeting.forget_link(self.rank)
                self.link = link
            if self._ended is not None:
                self.link.close()
            return self.link


class Mailbox:
    def __init__(self, meeting: Meeting, group: _native.Group) -> None:
        self.meeting = meeting
        self._group = group
        others = (rank for rank in range(meeting.ranks) if rank != meeting.rank)
        self._peers = {rank: Peer(meeting, rank) for rank in others}
        self._mutex = threading.Lock()
        self._posted: list[Transfer] = []
        # Messages that came before their recv: the sender, the tag and the data.
        self._early: list[tuple[int, int, bytearray]] = []
        self._left: set[int] = set()

    def send(self, tensor: Tensor, rank: int, tag: int, runner: Runner) -> Transfer:
        transfer = Transfer(self, tensor, rank, tag, runner)

        def send() -> None:
            values = _tensors.dense(tensor, Host.device)
            if rank == self.meeting.rank:
                self._arrive(rank, tag, bytearray(view(values)))
            else:
                self._peers[rank].use(lambda link: link._send_tagged(tag, view(values)))

        if rank == self.meeting.rank:
            transfer.run(lambda: runner(send))
        else:
            self._peers[rank].sender.submit(lambda: transfer.run(lambda: runner(send)))
        return transfer

    def recv(self, tensor: Tensor, rank: int | None, tag: int, runner: Runner) -> Transfer:
        transfer = Transfer(self, tensor, rank, tag, runner)
        with self._mutex:
            found = (at for at, early in enumerate(self._early) if transfer.matches(*early[:2]))
            at = next(found, None)
            message = None if at is None else self._early.pop(at)
            if message is None:
                self._posted.append(transfer)
        if message is None:
            for peer in self._chosen(rank):
                self._start_reading(peer)
        else:
            transfer.deliver(message[0], message[2])
        return transfer

    def withdraw(self, transfer: Transfer, error: BaseException) -> None:
        """Ends a recv that no message has matched, so that its message goes to a later one."""
        for withdrawn in self._take(lambda posted: posted is transfer):
            withdrawn.finish(error)

    def look_at(self, rank: int | None) -> None:
        """Gives up on a link whose other end can never come. An open link notices by itself."""
        for peer in self._chosen(rank):
            # A second look gives the link time to open, if the peer opened it and left.
            if peer.link is None and peer.was_gone:
                kind = Closed if rank is None else PeerError
                peer.end(kind(f"rank {peer.rank} is gone"))
            peer.was_gone = peer.link is None and self._group._is_gone(peer.rank)

    def close(self) -> None:
        closed = Closed("the process group has been destroyed")
        for peer in self._peers.values():
            peer.end(closed)
        for peer in self._peers.values():
            peer.sender.stop()
            peer.receiver.stop()
        for transfer in self._take(lambda _: True):
            transfer.finish(closed)

    def _chosen(self, rank: int | None) -> list[Peer]:
        if rank is None:
            return list(self._peers.values())
        return [self._peers[rank]] if rank in self._peers else []

    def _start_reading(self, peer: Peer) -> None:
        def read() -> None:
            try:
                while any(posted.peer in (None, peer.rank) for posted in list(self._posted)):
                    peer.use(lambda link: self._arrive(peer.rank, *link._recv_tagged()))
            except Exception as error:
                self._lose(peer, error)

        peer.receiver.submit(read)

    def _lose(self, peer: Peer, error: Exception) -> None:
        """Fails the recvs that wait for `peer`. One from any rank outlives a peer that has left."""
        with self._mutex:
            if isinstance(error, Closed):
                self._left.add(peer.rank)
            is_fatal = not isinstance(error, Closed) or len(self._left) == len(self._peers)
        doomed = (peer.rank, None) if is_fatal else (peer.rank,)
        for transfer in self._take(lambda posted: posted.peer in doomed):
            transfer.finish(error)

    def _arrive(self, rank: int, tag: int, data: bytearray) -> None:
        with self._mutex:
            transfer = next((it for it in self._posted if it.matches(rank, tag)), None)
            if transfer is None:
                self._early.append((rank, tag, data))
                return
            self._posted.remove(transfer)
        transfer.deliver(rank, data)

    def _take(self, is_chosen: Callable[[Transfer], bool]) -> list[Transfer]:
        with self._mutex:
            taken = [transfer for transfer in self._posted if is_chosen(transfer)]
            self._posted = [transfer for transfer in self._posted if not is_chosen(transfer)]
        return taken
