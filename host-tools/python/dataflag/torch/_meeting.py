"""Finding the other ranks through torch's store, and opening groups and links to them."""

import contextlib
import os
import secrets
import socket
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from .. import _native
from .._errors import Timeout

# The pause between two looks at the store. Its own wait would block other threads and Ctrl-C.
POLL = 0.005


def folder() -> Path:
    default = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()
    return Path(os.environ.get("DATAFLAG_DIR") or default)


def host() -> str:
    """The same text in all ranks that can share a file in the folder."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    machine = boot.read_text().strip() if boot.exists() else socket.gethostname()
    place = folder().stat()
    return f"{machine} {place.st_dev} {place.st_ino} {os.environ.get('DATAFLAG_HOST', '')}"


def own_ip(store: dist.Store) -> str:
    """This host's address on the way to the store, unless $DATAFLAG_IP gives another."""
    if given := os.environ.get("DATAFLAG_IP"):
        return given
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    master = store.host if isinstance(store, dist.TCPStore) else socket.gethostname()
    family, kind, _, _, address = socket.getaddrinfo(master, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        # This only looks up the route, and sends nothing.
        probe.connect(address)
        return str(probe.getsockname()[0])


def free_address(ip: str) -> str:
    """The name of a network window at a port that is free now."""
    is_v6 = ":" in ip
    with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET) as probe:
        probe.bind((ip, 0))
        port = probe.getsockname()[1]
    return f"net:[{ip}]:{port}" if is_v6 else f"net:{ip}:{port}"


class Meeting:
    """What the ranks of one process group have told each other."""

    def __init__(self, store: dist.Store, rank: int, ranks: int, timeout: timedelta) -> None:
        self.rank = rank
        self.ranks = ranks
        self.timeout = timeout.total_seconds()
        self._deadline = time.monotonic() + self.timeout
        self._provider = os.environ.get("DATAFLAG_PROVIDER") or None
        # A store outlives its groups, so it may hold the keys of an earlier one. Rank 0 therefore
        # picks a new name, and a rank believes only a roster that has its own new nonce.
        entry = f"{secrets.token_hex(8)} {host()}"
        if rank == 0:
            store.set("dataflag", f"dataflag-torch-{secrets.token_hex(8)}")
        self._name = ""
        self._store = store
        while entry not in (roster := self._read_roster(store, entry)):
            self._pause()
        self.hosts = [theirs.partition(" ")[2] for theirs in roster]
        self.is_on_one_host = len(set(self.hosts)) == 1
        # The name shows in the folder, and the nonces only in the store.
        self._secret = roster[0]

    def join(self) -> _native.Group:
        if self.is_on_one_host:
            return _native.Group(None, self.rank, self.ranks, timeout=self.timeout, job=self._name)
        if self.rank == 0:
            self._store.set("address", free_address(own_ip(self._store)))
        while not self._store.check(["address"]):
            self._pause()
        return _native.Group(
            self._store.get("address").decode(),
            self.rank,
            self.ranks,
            timeout=self.timeout,
            provider=self._provider,
            secret=self._secret,
        )

    def join_gpu(self, gpu: int) -> _native.GpuGroup:
        path = folder() / f"{self._name}-gpu"
        try:
            return _native.GpuGroup(gpu, path, self.rank, self.ranks, self.timeout)
        finally:
            path.unlink(missing_ok=True)

    def opening(self, peer: int) -> _native.Opening | None:
        """How to open the link to `peer`, or nothing while that has yet to say where it listens."""
        side = "a" if self.rank < peer else "b"
        if self.hosts[peer] == self.hosts[self.rank]:
            return _native.Opening(self._link_file(peer), side, slots=8, slot_size=64 << 10)
        key = f"link/{min(self.rank, peer)}/{max(self.rank, peer)}"
        if side == "b":
            self._store.set(key, free_address(own_ip(self._store)))
        elif not self._store.check([key]):
            return None
        address = self._store.get(key).decode()
        return _native.Opening(
            address,
            side,
            slots=4,
            slot_size=256 << 10,
            provider=self._provider,
            secret=self._secret,
        )

    def forget_link(self, peer: int) -> None:
        """Takes the name from the link's file, so that no end has to clean up after itself."""
        with contextlib.suppress(OSError):
            self._link_file(peer).unlink()

    def _link_file(self, peer: int) -> Path:
        return folder() / f"{self._name}-{min(self.rank, peer)}-{max(self.rank, peer)}"

    def _read_roster(self, store: dist.Store, entry: str) -> list[str]:
        """Enters this rank under the latest name, and returns every rank's entry once all have."""
        if not store.check(["dataflag"]):
            return []
        name = store.get("dataflag").decode()
        keys = [str(rank) for rank in range(self.ranks)]
        if name != self._name:
            self._name = name
            self._store = dist.PrefixStore(name, store)
            if not self._store.check([keys[self.rank]]):
                self._store.set(keys[self.rank], entry)
        if not self._store.check(keys):
            return []
        return [self._store.get(key).decode() for key in keys]

    def _pause(self) -> None:
        if time.monotonic() > self._deadline:
            missing = (rank for rank in range(self.ranks) if not self._store.check([str(rank)]))
            raise Timeout(f"timed out waiting for rank {next(missing, 0)} to join")
        time.sleep(POLL)
