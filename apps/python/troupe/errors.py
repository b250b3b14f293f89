"""One exception for each kind of the engine's errors."""

from __future__ import annotations


class Error(RuntimeError):
    """Anything that Troupe refuses. `row` is the row of the batch at fault, where that is known."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class InvalidArgument(Error, ValueError):
    """A file or an input is wrong."""


class Unsupported(Error, NotImplementedError):
    """It is valid, but Troupe cannot run it."""


class OutOfMemory(Error):
    """It does not fit in the memory budget, or in the machine."""


class DeadlineExceeded(Error):
    """The run's timeout passed."""


class Unavailable(Error):
    """Another process that the run needs does not answer."""
