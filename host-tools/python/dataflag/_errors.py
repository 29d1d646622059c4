"""The exceptions. Their messages are the library's own."""


class Error(RuntimeError):
    """Any failure of a window, a link or a group."""

    rank: int | None = None
    """The rank that a group's failure is blamed on."""


class UsageError(Error, ValueError):
    """The request is wrong, or the set-up is unsound or mismatched."""


class WindowError(Error, OSError):
    """I/O failed, or the window is not valid."""


class PeerError(Error, ConnectionError):
    """The peer has died, restarted or aborted."""


class Timeout(Error, TimeoutError):
    """A deadline has passed. A link goes on after it, and a group does not."""


class Closed(Error, EOFError):
    """This end is closed, or the peer has closed and all its messages have been received."""


class WrongData(Error):
    """Data arrived wrong."""
