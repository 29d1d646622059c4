"""Data-as-flag links and collectives.

    with dataflag.open("/dev/shm/link0", "a") as link:
        link.send(b"hello")
        print(link.recv(timeout=1))

`import dataflag.torch` registers the backend "dataflag" of torch.distributed.
"""

import os as _os

from . import _native
from ._debug import inspect, peek, poke
from ._errors import Closed, Error, PeerError, Timeout, UsageError, WindowError, WrongData
from ._link import Link, open, open_async
from ._native import Dispatched, Group, Window, part

__version__: str = _native.__version__
__all__ = [
    "Closed",
    "Dispatched",
    "Error",
    "Group",
    "Link",
    "PeerError",
    "Timeout",
    "UsageError",
    "Window",
    "WindowError",
    "WrongData",
    "inspect",
    "open",
    "open_async",
    "part",
    "peek",
    "poke",
]

_os.register_at_fork(after_in_child=_native.note_fork)

# Tracebacks and pickles then show the public names.
for _class in (Closed, Error, Link, PeerError, Timeout, UsageError, WindowError, WrongData):
    _class.__module__ = __name__
