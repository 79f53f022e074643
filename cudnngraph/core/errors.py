"""Every exception that the library raises. Each also derives from the built-in that fits."""

from collections.abc import Iterator
from contextlib import contextmanager

KEPT_CHARACTERS = 1000  # at each end of a message's line; a damaged file can make what it quotes any length


class Error(Exception):
    """The base of every cudnngraph exception. A message names the layer or file, what came, and the remedy."""

    def __str__(self) -> str:
        return "\n".join(
            f"{line[:KEPT_CHARACTERS]} ... {line[-KEPT_CHARACTERS:]}" if len(line) > 2 * KEPT_CHARACTERS else line
            for line in super().__str__().split("\n")
        )


class ArgumentError(Error, ValueError, TypeError):
    """An argument has the wrong type or an impossible value."""


class ShapeError(Error, ValueError):
    """Sizes do not fit together."""


class UnsupportedError(Error, ValueError):
    """The request is valid, but this device, graph or install cannot honour it."""


class StateError(Error, RuntimeError):
    """A call came out of order, or after `close()`."""


class DeviceError(Error, RuntimeError):
    """A device or one of its libraries is missing, or a call to it failed."""


class DivergenceError(Error, RuntimeError):
    """Training no longer gives finite numbers."""


class OutOfMemoryError(Error, MemoryError):
    """The device cannot hold what was asked for."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class FormatError(Error, ValueError):
    """A file's contents are damaged or of another kind."""


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Put `subject`, such as 'conv "encode1"', in front of any library error raised inside.

    An allocation that the system refuses becomes one too.
    """
    try:
        yield
    except Error as error:
        if not str(error).startswith(subject):
            error.args = (f"{subject}: {error}",)
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{subject}: the host is out of memory. {error}".rstrip()) from error
