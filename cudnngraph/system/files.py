"""Paths, and writing a file so that no crash or full disk can harm the one before it."""

import os
import secrets
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import ArgumentError, FileError
from ..core.wording import show_value


def as_path(path: object) -> Path:
    """Of a file that may not exist yet. A pipe would block a reader, and a writer would replace a device."""
    try:
        text = os.fsdecode(os.fsencode(path))  # type: ignore[arg-type]
    except (TypeError, UnicodeError):
        text = ""
    if "\0" in text or not Path(text).name:
        raise ArgumentError(f"path must name a file, not {show_value(path)}.")
    if os.path.exists(text) and not os.path.isfile(text):  # noqa: PTH110, PTH113 (these never raise)
        raise FileError(f"{text} is a folder, pipe or device. Name an ordinary file.")
    return Path(text)


def cache_folder() -> Path:
    if folder := os.environ.get("CUDNNGRAPH_CACHE_DIR"):
        return Path(folder).expanduser()
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)) / "cudnngraph"  # noqa: PTH111


def system_text(path: Path) -> str:
    """Of a file under /proc or /sys; empty on a system that lacks it."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    with written_aside(path, durable) as aside:
        aside.write_bytes(data)


@contextmanager
def written_aside(path: Path, durable: bool = True) -> Iterator[Path]:
    """A file to write, which is then renamed to `path`. With `durable`, its bytes reach the disk before the name."""
    target = Path(os.path.realpath(path))  # a link stays a link
    aside = target.with_name(f"{_aside_prefix(target)}{secrets.token_hex(4)}.partial")
    try:
        aside.touch(exist_ok=False)
        mode = (target if target.exists() else aside).stat().st_mode
        yield aside
        if durable:
            with aside.open("r+b") as file:
                os.fsync(file.fileno())
        with suppress(OSError):  # some file systems have no modes
            aside.chmod(stat.S_IMODE(mode))
        aside.replace(target)
    except FileError:  # of another file that this one is made from, which it names
        raise
    except OSError as error:
        reason = error.strerror or error
        raise FileError(f"cannot write {path}: {reason}. Check the folder and its free space.") from error
    finally:
        if os.path.lexists(aside):
            aside.unlink()


def remove_leftovers(paths: Iterable[Path]) -> None:
    """Delete what killed writers of these files left aside. Other processes may be writing others beside them."""
    starts = {path.with_name(_aside_prefix(path)) for path in paths}
    for folder in {start.parent for start in starts}:
        with suppress(OSError):
            for leftover in folder.glob(".*.partial"):
                if leftover.with_name(leftover.stem[:-8]) in starts:
                    leftover.unlink()


def _aside_prefix(path: Path) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}"


def require_writable(path: Path) -> None:
    """Refuse now a place that `written_aside` would refuse later."""
    try:
        tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except OSError as error:
        reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise FileError(f"cannot write {path}: {reason}.") from error
